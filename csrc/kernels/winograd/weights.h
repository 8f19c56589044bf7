#pragma once

#include "kernels/simd/vector.h"
#include "kernels/winograd/contract.h"

namespace armops {
namespace {

inline void winograd_weights(WinogradTile tile, const Matrix& taps, Index count, const Matrix& points) {
  const int side = side_of(tile), tap_rows = tile.axes == 2 ? tile.taps : 1, point_rows = tile.axes == 2 ? side : 1;
  float matrix[kMaxWinogradSide][kMaxWinogradSide];
  for (int point = 0; point < side; ++point) {
    for (int tap = 0; tap < tile.taps; ++tap) matrix[point][tap] = float(weight_coefficient(tile, point, tap));
  }
  for (Index i = 0; i < count; i += kLanes) {
    for (int x = 0; x < side; ++x) {
      F32 across[kMaxWinogradSide];
      for (int y = 0; y < tap_rows; ++y) {
        F32 sum{};
        for (int t = 0; t < tile.taps; ++t) {
          const std::byte* place = offset(taps, y * tile.taps + t, i).data;
          const F32 tap = taps.type == DType::kFloat32 ? load<F32>(place) : from_half(load<U16>(place));
          sum = multiply_add(tap, splat<F32>(matrix[x][t]), sum);
        }
        across[y] = sum;
      }
      for (int y = 0; y < point_rows; ++y) {
        F32 sum{};
        for (int t = 0; t < tap_rows; ++t)
          sum = multiply_add(across[t], splat<F32>(tile.axes == 2 ? matrix[y][t] : 1), sum);
        std::byte* place = offset(points, x * point_rows + y, i).data;
        points.type == DType::kFloat32 ? store(place, sum) : store(place, to_half(sum));
      }
    }
  }
}

}  // namespace
}  // namespace armops
