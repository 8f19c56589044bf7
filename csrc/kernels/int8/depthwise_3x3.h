// The commonest 8-bit depthwise layer, kept in registers from its inputs to its requantised outputs.
#pragma once

#include "kernels/int8/operands.h"

namespace armops {
namespace {

// Walks along a row. Each column of inputs finishes one output, and starts or continues those after it.
template <class Product, int Stride, class Scales>
void slide_3x3(const Int8DepthwiseArgs& shared, const Requantization& q, const RequantizeArgs& target) {
  const Int8DepthwiseArgs args = shared;
  ByteWriter writer(q);
  const Index output_stride = target.output_stride;
  const Bytes flip = splat<Bytes>(int8_t(args.flip));
  for_each_panel(args.channels, [&](Index channel, Index count) ARMOPS_LAMBDA {
    Scales scales(q, target.first_channel + channel);
    const int32_t* weights = static_cast<const int32_t*>(args.weights) + channel / kPanel * (args.panel_bytes / 4);
    IntPanel taps[3], column, older, newer;
    const uint8_t* pixels[3];
    Index strides[3];
    unroll<3>([&](auto i) ARMOPS_LAMBDA {
      load_panel(weights + i * kPanel, taps[i]);
      pixels[i] = args.rows[i] + channel;
      strides[i] = args.column_strides[i];
    });
    size_t x = -args.columns.begin;
    const auto next_column = [&]() ARMOPS_LAMBDA {
      Bytes rows[3];
      if (__builtin_expect(x++ < size_t(length(args.columns)), 1)) {
        unroll<3>([&](auto y) ARMOPS_LAMBDA { rows[y] = load_and_advance<Bytes>(pixels[y], strides[y], count); });
      } else {
        const uint8_t* padding = args.padding;
        ARMOPS_UNROLL for (Bytes& row : rows) row = load_and_advance<Bytes>(padding, 0);
      }
      // The fourth row meets weights of zero.
      to_quads(rows[0] ^ flip, rows[1] ^ flip, rows[2] ^ flip, flip, column);
    };
    const auto add = [&](const IntPanel& from, int tap, IntPanel& to) ARMOPS_LAMBDA {
      unroll<kPanelVectors>([&](auto v)
                                ARMOPS_LAMBDA { to[v] = Product::add_quads(from[v], column[v], taps[tap][v]); });
    };
    const auto start = [&](IntPanel& sums) ARMOPS_LAMBDA {
      const int32_t* offsets = args.offsets;
      advance(offsets, channel);  // Loading them each time is cheaper than keeping and copying them.
      load_panel(offsets, sums);
      add(sums, 0, sums);
    };
    next_column();
    start(older);
    if (Stride == 1) {
      next_column();
      add(older, 1, older);
      start(newer);
    }
    int8_t* output = static_cast<int8_t*>(target.output) + channel;
    for (Index left = args.outputs; left > 0; --left) {
      if (Stride == 2) {
        next_column();
        add(older, 1, older);
      }
      next_column();
      IntPanel finished;
      add(older, 2, finished);
      scales.scale(finished);
      writer.write(output, output_stride, finished, count);
      if (Stride == 1) add(newer, 1, older);
      start(Stride == 1 ? newer : older);
    }
  });
}

template <class Product>
void int8_depthwise_3x3(const Int8DepthwiseArgs& args, const Requantization& q, const RequantizeArgs& target) {
  with_constant<2>(args.stride, [&](auto stride) {
    constexpr int kStride = decltype(stride)::value;
    if (q.low < q.zero_point) return slide_3x3<Product, kStride, FixedPoint<false, true>>(args, q, target);
    slide_3x3<Product, kStride, FixedPoint<false, false>>(args, q, target);
  });
}

}  // namespace
}  // namespace armops
