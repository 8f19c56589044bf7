// Winograd's input and output transforms. Points come in pairs of opposite sign, which share their even and odd sums.
#pragma once

#include "simd/vector.h"

namespace armops {
namespace {

template <class V>
ARMOPS_INLINE V add_multiple(V sum, double factor, V value) {
  if (factor == 1) return sum + value;
  if (factor == -1) return sum - value;
  return multiply_add(value, splat<V>(Scalar<V>(factor)), sum);
}

// The sum over i of x[First + 2 * i] times the monic polynomial that vanishes at every pair but Omitted.
template <int Omitted, int First, class V, int Side>
ARMOPS_INLINE V vanishing_sum(const V (&x)[Side]) {
  constexpr int kDegree = Side / 2 - (Omitted < 0 ? 1 : 2);
  V sum = x[First + 2 * kDegree];
  unroll<kDegree>([&](auto i) ARMOPS_LAMBDA {
    constexpr double kFactor = vanishing_coefficient(Side, Omitted, decltype(i)::value);
    sum = add_multiple(sum, kFactor, x[First + 2 * i]);
  });
  return sum;
}

template <class V, int Side>
ARMOPS_INLINE void transform_inputs(const V (&x)[Side], V (&points)[Side]) {
  points[0] = vanishing_sum<-1, 0>(x);
  points[Side - 1] = vanishing_sum<-1, 1>(x);
  unroll<Side / 2 - 1>([&](auto pair) ARMOPS_LAMBDA {
    constexpr int kPair = decltype(pair)::value;
    constexpr double kPoint = winograd_point(Side, kPair);
    const V even = vanishing_sum<kPair, 2>(x), odd = vanishing_sum<kPair, 1>(x);
    points[2 * kPair + 1] = add_multiple(even, kPoint, odd);
    points[2 * kPair + 2] = add_multiple(even, -kPoint, odd);
  });
}

template <class V, int Side, int Outputs>
ARMOPS_INLINE void transform_products(const V (&points)[Side], V (&y)[Outputs]) {
  unroll<Outputs>([&](auto output) ARMOPS_LAMBDA {
    constexpr int kOutput = decltype(output)::value;
    constexpr bool kIsEnd = kOutput == 0 || kOutput == Outputs - 1;
    V sum = points[kOutput == 0 ? 0 : Side - 1];
    unroll<Side / 2 - 1>([&](auto pair) ARMOPS_LAMBDA {
      constexpr double kFactor = integer_power(winograd_point(Side, decltype(pair)::value), kOutput);
      const V plus = points[2 * pair + 1], minus = points[2 * pair + 2],
              both = kOutput % 2 ? plus - minus : plus + minus;
      sum = kIsEnd || pair > 0 ? add_multiple(sum, kFactor, both) : both * splat<V>(Scalar<V>(kFactor));
    });
    y[kOutput] = sum;
  });
}

// With Edge, some pixels may be padding and the last channels may not fill a vector.
template <class V, int Side, int Axes, bool Edge>
[[gnu::noinline]] void winograd_input_channels(const WinogradInputArgs& shared, Range channels) {
  using T = Scalar<V>;
  constexpr int kRows = Axes == 2 ? Side : 1;
  const WinogradInputArgs args = shared;
  for (Index channel = channels.begin; channel < channels.end; channel += kLanesOf<V>) {
    const Index lanes = Edge ? channels.end - channel : kLanesOf<V>;
    V across[kRows][Side];
    ARMOPS_UNROLL for (int y = 0; y < kRows; ++y) {
      V pixels[Side] = {};
      if (!Edge || (y >= args.rows.begin && y < args.rows.end)) {
        Index place = args.corner + y * args.row_stride + channel;
        ARMOPS_UNROLL for (int x = 0; x < Side; ++x, place += args.column_stride) {
          if (Edge && (x < args.columns.begin || x >= args.columns.end)) continue;
          pixels[x] = load_first<V>(static_cast<const T*>(args.image) + place, lanes);
        }
      }
      transform_inputs(pixels, across[y]);
    }
    // Points are numbered down the columns, in the order that they are made.
    T* transformed = static_cast<T*>(args.transformed) + channel;
    ARMOPS_UNROLL for (int x = 0; x < Side; ++x) {
      V column[kRows], points[kRows];
      ARMOPS_UNROLL for (int y = 0; y < kRows; ++y) points[y] = column[y] = across[y][x];
      if constexpr (Axes == 2) transform_inputs(column, points);
      ARMOPS_UNROLL for (int y = 0; y < kRows; ++y, transformed += args.point_stride) store(transformed, points[y]);
    }
  }
}

template <class V, int Side, int Axes>
void winograd_input(const WinogradInputArgs& args) {
  const bool inside = length(args.columns) == Side && length(args.rows) == (Axes == 2 ? Side : 1);
  const Index plain = inside ? round_down(args.channels, kLanesOf<V>) : 0;
  if (plain) winograd_input_channels<V, Side, Axes, false>(args, {0, plain});
  if (plain < args.channels) winograd_input_channels<V, Side, Axes, true>(args, {plain, args.channels});
}

// Returns zeros, or NaN in a lane that met a value that is not finite.
template <class V, int Side, int Outputs, int Axes, bool Edge>
[[gnu::noinline]] V winograd_output_channels(const WinogradOutputArgs& shared, Range channels) {
  using T = Scalar<V>;
  constexpr int kPointRows = Axes == 2 ? Side : 1, kRows = Axes == 2 ? Outputs : 1;
  const WinogradOutputArgs args = shared;
  const V low = splat<V>(T(args.clamp.low)), high = splat<V>(T(args.clamp.high));
  V poison{};
  for (Index channel = channels.begin; channel < channels.end; channel += kLanesOf<V>) {
    const Index lanes = Edge ? channels.end - channel : kLanesOf<V>;
    const T* products = static_cast<const T*>(args.products) + channel;
    V down[Side][kRows];
    ARMOPS_UNROLL for (int x = 0; x < Side; ++x) {
      V column[kPointRows];
      ARMOPS_UNROLL for (int y = 0; y < kPointRows; ++y, products += args.point_stride) column[y] = load<V>(products);
      if constexpr (Axes == 2) {
        transform_products(column, down[x]);
      } else {
        down[x][0] = column[0];
      }
    }
    const V bias = load<V>(static_cast<const T*>(args.bias) + channel);
    ARMOPS_UNROLL for (int y = 0; y < kRows; ++y) {
      if (Edge && y >= args.rows) break;
      V row[Side], values[Outputs];
      ARMOPS_UNROLL for (int x = 0; x < Side; ++x) row[x] = down[x][y];
      transform_products(row, values);
      const Index first = y * args.row_stride + channel;
      V zeros = values[0] - values[0];
      ARMOPS_UNROLL for (int x = 1; x < Outputs; ++x) zeros *= values[x];
      poison += zeros;
      if (args.residual) {
        ARMOPS_UNROLL for (int x = 0; x < Outputs; ++x) {
          if (Edge && x >= args.columns) break;
          values[x] += load_first<V>(static_cast<const T*>(args.residual) + first + x * args.column_stride, lanes);
        }
      }
      ARMOPS_UNROLL for (int x = 0; x < Outputs; ++x) {
        if (Edge && x >= args.columns) break;
        const V value = at_most(at_least(values[x] + bias, low), high);
        store_first(static_cast<T*>(args.output) + first + x * args.column_stride, value, lanes);
      }
    }
  }
  return poison;
}

template <class V, int Side, int Outputs, int Axes>
bool winograd_output(const WinogradOutputArgs& args) {
  const bool whole = args.columns == Outputs && args.rows == (Axes == 2 ? Outputs : 1);
  const Index plain = whole ? round_down(args.channels, kLanesOf<V>) : 0;
  V poison{};
  if (plain) poison = winograd_output_channels<V, Side, Outputs, Axes, false>(args, {0, plain});
  if (plain < args.channels)
    poison += winograd_output_channels<V, Side, Outputs, Axes, true>(args, {plain, args.channels});
  return sum_lanes(poison) == 0;
}

template <class V, int Tile>
constexpr WinogradKernels winograd_kernels() {
  constexpr WinogradTile kTile = kWinogradTiles[Tile];
  constexpr int kSide = side_of(kTile);
  if constexpr (sizeof(Scalar<V>) == 2 && kSide > kMaxAccurateSide) {
    return {};
  } else {
    return {winograd_input<V, kSide, kTile.axes>, winograd_output<V, kSide, kTile.outputs, kTile.axes>};
  }
}

}  // namespace
}  // namespace armops
