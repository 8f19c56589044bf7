// The commonest depthwise layer. All nine taps fit in registers beside a tile of several rows, which share their
// inputs.
#pragma once

#include "kernels/depthwise/channels.h"
#include "kernels/depthwise/contract.h"
#include "kernels/elementwise/clamp.h"

namespace armops {
namespace {

constexpr int kDepthwise3x3Rows = kRegisters == 32 ? 3 : 2, kDepthwise3x3Columns = kRegisters == 32 ? 7 : 4;

// Inputs are numbered from the tile's border, which may be padding.
template <class V, int Stride, int Rows, int Columns>
struct Depthwise3x3Tile {
  using T = Scalar<V>;
  static constexpr int kBottom = (Rows - 1) * Stride + 2, kRight = (Columns - 1) * Stride + 2;
  ChannelVector<V> channels;
  V taps[9], sums[Rows][Columns];

  ARMOPS_INLINE explicit Depthwise3x3Tile(Index channels_left) : channels(channels_left) {}

  template <int Y, int X>
  ARMOPS_INLINE void add_input(const T*& pixel, Index to_next) {
    const V value = channels.read(pixel, to_next);
    unroll<9>([&](auto tap) ARMOPS_LAMBDA {
      constexpr int kTap = decltype(tap)::value, kTop = Y - kTap / 3, kLeft = X - kTap % 3;
      if constexpr (kTop >= 0 && kTop <= kBottom - 2 && kTop % Stride == 0 && kLeft >= 0 && kLeft <= kRight - 2 &&
                    kLeft % Stride == 0) {
        sums[kTop / Stride][kLeft / Stride] = multiply_add(value, taps[kTap], sums[kTop / Stride][kLeft / Stride]);
      }
    });
  }

  template <int Y>
  ARMOPS_INLINE void add_row(const T* pixel, Index across) {
    unroll<kRight - 1>([&](auto x) ARMOPS_LAMBDA { add_input<Y, decltype(x)::value + 1>(pixel, across); });
  }

  template <int X>
  ARMOPS_INLINE void add_column(const T* pixel, Index down, bool has_top, bool has_bottom) {
    const T* above = pixel - down;
    unroll<kBottom - 1>([&](auto y) ARMOPS_LAMBDA { add_input<decltype(y)::value + 1, X>(pixel, down); });
    if (has_top) add_input<0, X>(above, down);
    if (has_bottom) add_input<kBottom, X>(pixel, down);
  }

  [[gnu::noinline]] static void run(const Depthwise3x3Args& shared) {
    const Depthwise3x3Args args = shared;
    const Index down = args.tap_row_stride, across = args.tap_stride;
    const bool clamps = args.clamp.low > -kInfinity || args.clamp.high < kInfinity;
    for (Index i = 0; i < args.tiles; ++i) {
      const bool has_left = args.has_left || i > 0, has_right = args.has_right || i < args.tiles - 1;
      const T* input = static_cast<const T*>(args.input) + i * Columns * Stride * across;
      T* output = static_cast<T*>(args.output) + i * Columns * args.output_stride;
      const T* weights = static_cast<const T*>(args.weights);
      for (size_t channel = 0; channel < size_t(args.channels);) {
        Depthwise3x3Tile tile(args.channels - channel);
        ARMOPS_UNROLL for (int t = 0; t < 9; ++t) tile.taps[t] = load<V>(weights + t * kPanel);
        const T* bias = static_cast<const T*>(args.bias) + channel;
        unroll<Rows * Columns>([&](auto t)
                                   ARMOPS_LAMBDA { tile.sums[t / Columns][t % Columns] = Moves<V>::load_copy(bias); });
        const T *first = input + channel, *row = first;
        unroll<kBottom - 1>([&](auto y) ARMOPS_LAMBDA {
          tile.template add_row<decltype(y)::value + 1>(row, across);
          advance(row, down);
        });
        if (args.has_top) tile.add_row<0>(first - down, across);
        if (args.has_bottom) tile.add_row<kBottom>(row, across);
        if (has_left) tile.add_column<0>(first - across, down, args.has_top, args.has_bottom);
        if (has_right) tile.add_column<kRight>(first + (kRight - 1) * across, down, args.has_top, args.has_bottom);
        if (clamps) clamp_tile(tile.sums, shared.clamp);  // Reading it afresh frees two registers.
        T* output_row = output + channel;
        unroll<Rows>([&](auto y) ARMOPS_LAMBDA {
          T* pixel = output_row;
          unroll<Columns>([&](auto x)
                              ARMOPS_LAMBDA { tile.channels.write(pixel, args.output_stride, tile.sums[y][x]); });
          advance(output_row, args.output_row_stride);
        });
        channel += kLanesOf<V>;
        weights += kLanesOf<V> + (channel % kPanel ? 0 : 8 * kPanel);
      }
    }
  }
};

template <class V>
void depthwise_3x3(const Depthwise3x3Args& args) {
  with_constant<2>(args.stride, [&](auto stride) ARMOPS_LAMBDA {
    with_constant<kDepthwise3x3Rows>(args.rows, [&](auto rows) ARMOPS_LAMBDA {
      with_constant<kDepthwise3x3Columns>(args.columns, [&](auto columns) ARMOPS_LAMBDA {
        Depthwise3x3Tile<V, decltype(stride)::value, decltype(rows)::value, decltype(columns)::value>::run(args);
      });
    });
  });
}

}  // namespace
}  // namespace armops
