// 8-bit depthwise convolution. Four kernel rows are interleaved, so that one dot product covers a column of taps.
#pragma once

#include "kernels/int8/operands.h"

namespace armops {
namespace {

template <class Product>
struct Int8Depthwise {
  static constexpr int kOutputs = kRegisters == 32 ? 4 : 2;

  // Gives [four kernel rows][window column][kPanel][4] for one panel of channels.
  ARMOPS_INLINE static void interleave(const Int8DepthwiseArgs& args, Index window, Index channel, Index count) {
    const Bytes flip = splat<Bytes>(int8_t(args.flip)), padding = load<Bytes>(args.padding) ^ flip;
    int32_t* to = static_cast<int32_t*>(args.interleaved);
    for (Index top = 0; top < args.kernel_height; top += 4, to += window * kPanel) {
      with_constant<4>(lesser(4, args.kernel_height - top), [&](auto height) ARMOPS_LAMBDA {
        constexpr int kHeight = decltype(height)::value;
        const auto fill = [&](Index x) ARMOPS_LAMBDA {
          const auto row = [&](int y) ARMOPS_LAMBDA { return y < kHeight ? padding : Bytes{}; };
          store_quads(to + x * kPanel, row(0), row(1), row(2), row(3));
        };
        for (Index x = 0; x < args.columns.begin; ++x) fill(x);
        for (Index x = args.columns.end; x < window; ++x) fill(x);
        const uint8_t* pixels[4] = {};
        Index strides[4] = {};
        ARMOPS_UNROLL for (int y = 0; y < kHeight; ++y) {
          pixels[y] = args.rows[top + y] + channel;
          strides[y] = args.column_strides[top + y];
        }
        for (Index x = args.columns.begin; x < args.columns.end; ++x) {
          Bytes rows[4] = {};
          ARMOPS_UNROLL for (int y = 0; y < kHeight; ++y) {
            rows[y] = load_first<Bytes>(pixels[y], count) ^ flip;
            pixels[y] += strides[y];
          }
          store_quads(to + x * kPanel, rows[0], rows[1], rows[2], rows[3]);
        }
      });
    }
  }

  template <int Outputs>
  ARMOPS_INLINE static void sum_outputs(const Int8DepthwiseArgs& args, Index window, Index channel, Index first) {
    IntPanel sums[Outputs], taps, values;
    ARMOPS_UNROLL for (IntPanel& sum : sums) load_panel(args.offsets + channel, sum);
    const auto add_taps = [&](const int32_t* weights, Index tap_stride) ARMOPS_LAMBDA {
      const int32_t* row = static_cast<const int32_t*>(args.interleaved) + first * args.stride * kPanel;
      for (Index top = 0; top < args.kernel_height; top += 4, row += window * kPanel) {
        for (Index x = 0; x < args.kernel_width; ++x, weights += tap_stride) {
          load_panel(weights, taps);
          ARMOPS_UNROLL for (int i = 0; i < Outputs; ++i) {
            load_panel(row + (x + i * args.stride) * kPanel, values);
            ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[i][v] =
                add_quads<Product>(sums[i][v], values[v], taps[v]);
          }
        }
      }
    };
    const auto negate = [&]() ARMOPS_LAMBDA {
      ARMOPS_UNROLL for (IntPanel& sum : sums) ARMOPS_UNROLL for (I32& value : sum) value = subtract(I32{}, value);
    };
    if (args.weight_zero_point) {
      // Its products must be subtracted, and its own negative may not fit a byte.
      int32_t zero_points[kPanel];
      for (int32_t& quad : zero_points) quad = int32_t(uint8_t(args.weight_zero_point) * uint32_t{kFourOnes});
      negate();
      add_taps(zero_points, 0);
      negate();
    }
    add_taps(static_cast<const int32_t*>(args.weights) + channel / kPanel * (args.panel_bytes / 4), kPanel);
    ARMOPS_UNROLL for (int i = 0; i < Outputs; ++i)
        store_panel(args.sums + (first + i) * args.sums_stride + channel, sums[i], kPanel);
  }

  static void run(const Int8DepthwiseArgs& shared) {
    const Int8DepthwiseArgs args = shared;
    const Index window = (args.outputs - 1) * args.stride + args.kernel_width;
    for (Index channel = 0; channel < args.channels; channel += kPanel) {
      const Index count = args.channels - channel;
      count >= kPanel ? interleave(args, window, channel, kPanel) : interleave(args, window, channel, count);
      for (Index first = 0; first < args.outputs; first += kOutputs) {
        with_constant<kOutputs>(lesser(kOutputs, args.outputs - first), [&](auto outputs) ARMOPS_LAMBDA {
          sum_outputs<decltype(outputs)::value>(args, window, channel, first);
        });
      }
    }
  }
};

}  // namespace
}  // namespace armops
