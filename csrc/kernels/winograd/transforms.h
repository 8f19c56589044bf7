// Winograd's input and output transforms. Points come in pairs of opposite sign, which share their even and odd sums.
#pragma once

#include "kernels/elementwise/clamp.h"
#include "kernels/winograd/energy.h"

namespace armops {
namespace {

template <class V>
ARMOPS_INLINE V add_multiple(V sum, double factor, V value) {
  if (factor == 1) return sum + value;
  if (factor == -1) return sum - value;
  // Factors of opposite sign share a register.
  return multiply_add(factor < 0 ? -value : value, splat<V>(Scalar<V>(factor < 0 ? -factor : factor)), sum);
}

// The sum over i of x[First + 2 * i] times the monic polynomial that vanishes at every pair but Omitted.
template <int Omitted, int First, class V, int Side>
ARMOPS_INLINE V vanishing_sum(const V (&x)[Side]) {
  constexpr int kDegree = pairs_of(Side) - (Omitted >= 0);
  V sum = x[First + 2 * kDegree];
  unroll<kDegree>([&](auto i) ARMOPS_LAMBDA {
    constexpr double kFactor = vanishing_coefficient(Side, Omitted, decltype(i)::value);
    sum = add_multiple(sum, kFactor, x[First + 2 * i]);
  });
  return sum;
}

template <class V, int Side>
ARMOPS_INLINE void transform_inputs(const V (&x)[Side], V (&points)[Side]) {
  constexpr int kZeros = zero_points_of(Side);
  if constexpr (kZeros) points[0] = vanishing_sum<-1, 0>(x);
  points[Side - 1] = vanishing_sum<-1, kZeros>(x);
  unroll<pairs_of(Side)>([&](auto pair) ARMOPS_LAMBDA {
    constexpr int kPair = decltype(pair)::value;
    constexpr double kPoint = winograd_point(Side, kPair);
    const V even = vanishing_sum<kPair, kZeros + 1>(x), odd = vanishing_sum<kPair, kZeros>(x);
    points[kZeros + 2 * kPair] = add_multiple(even, kPoint, odd);
    points[kZeros + 2 * kPair + 1] = add_multiple(even, -kPoint, odd);
  });
}

template <class V, int Side, int Outputs>
ARMOPS_INLINE void transform_products(const V (&points)[Side], V (&y)[Outputs]) {
  constexpr int kZeros = zero_points_of(Side);
  unroll<Outputs>([&](auto output) ARMOPS_LAMBDA {
    constexpr int kOutput = decltype(output)::value;
    constexpr bool kIsEnd = kOutput < kZeros || kOutput == Outputs - 1;
    V sum = points[kOutput == 0 ? 0 : Side - 1];
    unroll<pairs_of(Side)>([&](auto pair) ARMOPS_LAMBDA {
      constexpr double kFactor = integer_power(winograd_point(Side, decltype(pair)::value), kOutput);
      const V plus = points[kZeros + 2 * pair], minus = points[kZeros + 2 * pair + 1];
      const V both = kOutput % 2 ? plus - minus : plus + minus;
      sum = kIsEnd || pair > 0 ? add_multiple(sum, kFactor, both) : both * splat<V>(Scalar<V>(kFactor));
    });
    y[kOutput] = sum;
  });
}

// How much of a tile exists. At an edge some pixels do not, and in a remainder neither do some of the lanes.
enum class Extent { kWhole, kEdge, kRemainder };

// Calls body(i) for each i below Count. Unrolling all of a transform makes it large, which only the usual ones repay.
template <int Count, Extent Part, class Body>
ARMOPS_INLINE void for_each_line(Body body) {
  if constexpr (Part != Extent::kRemainder && Vectors::ARMOPS_VECTORS != Vectors::kPortable) {
    ARMOPS_UNROLL for (int i = 0; i < Count; ++i) body(i);
  } else {
    _Pragma("GCC unroll 1") for (int i = 0; i < Count; ++i) body(i);
  }
}

// Calls transform<extent>(channels) for each run of a tile's channels.
template <class V, class Transform>
ARMOPS_INLINE void for_each_extent(bool whole, Index channels, Transform transform) {
  const Range vectors{0, round_down(channels, kLanesOf<V>)};
  whole ? transform.template operator()<Extent::kWhole>(vectors)
        : transform.template operator()<Extent::kEdge>(vectors);
  if (vectors.end < channels) transform.template operator()<Extent::kRemainder>(Range{vectors.end, channels});
}

// Along an axis, every output's receptive field has one of these pixels, which are as central as they can be.
template <int Side, int Outputs>
struct Anchors {
  static constexpr int kTaps = Side - Outputs + 1, kCount = Outputs <= kTaps ? 1 : 2;
  static_assert(Outputs <= 2 * kTaps);

  // -1 for any other pixel.
  static constexpr int number_of(int pixel) {
    if (kCount == 1) return pixel == greater(Outputs - 1, kTaps / 2) ? 0 : -1;
    return pixel == kTaps - 1 ? 0 : pixel == Outputs - 1 ? 1 : -1;
  }
};

template <class V, int Side, int Outputs, int Axes, Extent Part>
[[gnu::noinline]] void winograd_input_channels(const WinogradInputArgs& shared, Range channels, TileEnergy& energy) {
  using Along = Anchors<Side, Outputs>;
  using T = Scalar<V>;
  constexpr int kRows = Axes == 2 ? Side : 1;
  constexpr bool kIsEdge = Part != Extent::kWhole;
  const WinogradInputArgs args = shared;
  // The other pixels have two sums, so that neither waits long for itself.
  Energy<V> others[2], anchors[Axes == 2 ? Along::kCount : 1][Along::kCount];
  for (Index channel = channels.begin; channel < channels.end; channel += kLanesOf<V>) {
    const Index lanes = Part == Extent::kRemainder ? length(channels) : kLanesOf<V>;
    V across[kRows][Side];
    const T* row = static_cast<const T*>(args.image) + channel;
    for_each_line<kRows, Part>([&](int y) ARMOPS_LAMBDA {
      V pixels[Side] = {};
      if (!kIsEdge || (y >= args.rows.begin && y < args.rows.end)) {
        const T* pixel = row;
        ARMOPS_UNROLL for (int x = 0; x < Side; ++x) {
          if (kIsEdge && (x < args.columns.begin || x >= args.columns.end)) continue;
          pixels[x] = load_and_advance<V>(pixel, args.column_stride, lanes);
        }
        row += args.row_stride;
        const int anchor_row = Axes == 2 ? Along::number_of(y) : 0;
        ARMOPS_UNROLL for (int x = 0; x < Side; ++x) {
          const int anchor_column = Along::number_of(x);
          (anchor_row < 0 || anchor_column < 0 ? others[x % 2] : anchors[anchor_row][anchor_column]).add(pixels[x]);
        }
      }
      transform_inputs(pixels, across[y]);
    });
    // Points are numbered down the columns, in the order that they are made.
    T* transformed = static_cast<T*>(args.transformed) + channel;
    for_each_line<Side, Part>([&](int x) ARMOPS_LAMBDA {
      V column[kRows], points[kRows];
      ARMOPS_UNROLL for (int y = 0; y < kRows; ++y) points[y] = column[y] = across[y][x];
      if constexpr (Axes == 2) transform_inputs(column, points);
      ARMOPS_UNROLL for (const V& point : points) store_and_advance(transformed, args.point_stride, point);
    });
  }
  Energy<V> total = others[0];
  total.add(others[1]);
  float least = kInfinity;
  ARMOPS_UNROLL for (const auto& row : anchors) {
    ARMOPS_UNROLL for (const Energy<V>& anchor : row) {
      const float own = anchor.total();
      least = own < least ? own : least;
      total.add(anchor);
    }
  }
  energy.total += total.total();
  energy.least_field += least;
}

template <class V, int Side, int Outputs, int Axes>
void winograd_input(const WinogradInputArgs& args, TileEnergy& energy) {
  const bool inside = length(args.columns) == Side && length(args.rows) == (Axes == 2 ? Side : 1);
  for_each_extent<V>(inside, args.channels, [&]<Extent Part>(Range channels) {
    winograd_input_channels<V, Side, Outputs, Axes, Part>(args, channels, energy);
  });
}

// Returns zeros, or NaN in a lane that met a value that is not finite.
template <class V, int Side, int Outputs, int Axes, Extent Part>
[[gnu::noinline]] V winograd_output_channels(const WinogradOutputArgs& shared, Range channels) {
  using T = Scalar<V>;
  constexpr int kPointRows = Axes == 2 ? Side : 1, kRows = Axes == 2 ? Outputs : 1;
  constexpr bool kIsEdge = Part != Extent::kWhole;
  const WinogradOutputArgs args = shared;
  V poison{};
  for (Index channel = channels.begin; channel < channels.end; channel += kLanesOf<V>) {
    const Index lanes = Part == Extent::kRemainder ? length(channels) : kLanesOf<V>;
    const T* products = static_cast<const T*>(args.products) + channel;
    V down[Side][kRows];
    for_each_line<Side, Part>([&](int x) ARMOPS_LAMBDA {
      V column[kPointRows];
      ARMOPS_UNROLL for (V& point : column) point = load_and_advance<V>(products, args.point_stride);
      if constexpr (Axes == 2) {
        transform_products(column, down[x]);
      } else {
        down[x][0] = column[0];
      }
    });
    const V bias = load<V>(static_cast<const T*>(args.bias) + channel);
    for_each_line<kRows, Part>([&](int y) ARMOPS_LAMBDA {
      if (kIsEdge && y >= args.rows) return;
      V row[Side], tile[1][Outputs], (&values)[Outputs] = tile[0];
      ARMOPS_UNROLL for (int x = 0; x < Side; ++x) row[x] = down[x][y];
      transform_products(row, values);
      if (kIsEdge && args.columns < Outputs) values[Outputs - 1] = V{};  // Its last product was never made.
      V zeros = values[0] - values[0];
      ARMOPS_UNROLL for (int x = 1; x < Outputs; ++x) zeros *= values[x];
      poison += zeros;
      ARMOPS_UNROLL for (V& value : values) value += bias;
      if (args.residual) {
        const T* residual = static_cast<const T*>(args.residual) + y * args.residual_row_stride + channel;
        ARMOPS_UNROLL for (int x = 0; x < Outputs; ++x) {
          if (kIsEdge && x >= args.columns) break;
          values[x] += load_and_advance<V>(residual, args.residual_column_stride, lanes);
        }
      }
      clamp_tile(tile, args.clamp);
      T* output = static_cast<T*>(args.output) + y * args.row_stride + channel;
      ARMOPS_UNROLL for (int x = 0; x < Outputs; ++x) {
        if (kIsEdge && x >= args.columns) break;
        store_and_advance(output, args.column_stride, values[x], lanes);
      }
    });
  }
  return poison;
}

template <class V, int Side, int Outputs, int Axes>
bool winograd_output(const WinogradOutputArgs& args) {
  const bool whole = args.columns == Outputs && args.rows == (Axes == 2 ? Outputs : 1);
  V poison{};
  for_each_extent<V>(whole, args.channels, [&]<Extent Part>(Range channels) {
    poison += winograd_output_channels<V, Side, Outputs, Axes, Part>(args, channels);
  });
  return sum_lanes(poison) == 0;
}

template <class V, int Tile>
constexpr WinogradTransforms winograd_transforms() {
  constexpr WinogradTile kTile = kWinogradTiles[Tile];
  constexpr int kSide = side_of(kTile);
  if constexpr (sizeof(Scalar<V>) == 2 && kSide > kMaxHalfSide) {
    return {};
  } else {
    return {winograd_input<V, kSide, kTile.outputs, kTile.axes>, winograd_output<V, kSide, kTile.outputs, kTile.axes>};
  }
}

}  // namespace
}  // namespace armops
