// Winograd's transform of the weights.
#pragma once

#include "kernels/simd/vector.h"
#include "kernels/winograd/weight_columns.h"

namespace armops {
namespace {

template <int Tile, bool IsHalf>
void weight_column_of(int x, const Matrix taps, Index count, const Matrix points) {
  static constexpr WinogradTile kTile = kWinogradTiles[Tile];
  constexpr int kTapRows = kTile.axes == 2 ? kTile.taps : 1, kPointRows = kTile.axes == 2 ? side_of(kTile) : 1;
  F32 factors[kTile.taps];
  with_constant<side_of(kTile)>(x + 1, [&](auto next) ARMOPS_LAMBDA {
    unroll<kTile.taps>([&](auto t) ARMOPS_LAMBDA {
      constexpr float kFactor = float(weight_coefficient(kTile, decltype(next)::value - 1, decltype(t)::value));
      factors[t] = splat<F32>(kFactor);
    });
  });
  // Only a half-precision form may have 16-bit taps.
  const auto read = [&](int tap, Index i) ARMOPS_LAMBDA {
    const Index place = tap * taps.row_stride + i;
    if (IsHalf && taps.type != DType::kFloat32) return from_half(load<U16>(taps.data + place * sizeof(uint16_t)));
    return load<F32>(taps.data + place * sizeof(float));
  };
  for (Index i = 0; i < count; i += kLanes) {
    F32 across[kTapRows] = {};
    ARMOPS_UNROLL for (int y = 0; y < kTapRows; ++y) ARMOPS_UNROLL for (int t = 0; t < kTile.taps; ++t) {
      across[y] = multiply_add(read(y * kTile.taps + t, i), factors[t], across[y]);
    }
    unroll<kPointRows>([&](auto y) ARMOPS_LAMBDA {
      F32 sum{};
      unroll<kTapRows>([&](auto t) ARMOPS_LAMBDA {
        constexpr float kFactor =
            kTile.axes == 2 ? float(weight_coefficient(kTile, decltype(y)::value, decltype(t)::value)) : 1;
        if constexpr (kFactor != 0) sum = multiply_add(across[t], splat<F32>(kFactor), sum);
      });
      const Index place = y * points.row_stride + i;
      IsHalf ? store(points.data + place * sizeof(uint16_t), to_half(sum))
             : store(points.data + place * sizeof(float), sum);
    });
  }
}

inline void winograd_weight_column(int tile, int x, const Matrix& taps, Index count, const Matrix& points) {
  with_constant<kWinogradTileCount>(tile + 1, [&](auto next) {
    constexpr int kTile = decltype(next)::value - 1;
    (points.type == DType::kFloat32 ? weight_column_of<kTile, false> : weight_column_of<kTile, true>)(x, taps, count,
                                                                                                      points);
  });
}

inline void winograd_weights(WinogradTile tile, const Matrix& taps, Index count, const Matrix& points) {
  const auto is_it = [&](WinogradTile each) {
    return each.outputs == tile.outputs && each.taps == tile.taps && each.axes == tile.axes;
  };
  int place = 0;
  while (!is_it(kWinogradTiles[place])) ++place;
  for (int x = 0; x < side_of(tile); ++x)
    winograd_weight_column(place, x, taps, count, offset(points, x * points_of(tile) / side_of(tile), 0));
}

}  // namespace
}  // namespace armops
