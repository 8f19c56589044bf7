#pragma once

#include "kernels/elementwise/rescale.h"

namespace armops {
namespace {

template <class T, class Visit>
ARMOPS_INLINE void for_each_pixel(const Window& window, Index channel, Visit visit) {
  const T* row = static_cast<const T*>(window.input) + channel;
  for (Index y = 0; y < window.rows; ++y) {
    for (Index x = 0; x < window.columns; ++x) visit(row + y * window.row_stride + x * window.column_stride);
  }
}

inline void sum_pool(const Window& window, int32_t offset, float scale, void* output, const Encoding& encoding) {
  const int8_t flip = flip_of(window.type);
  const int32_t start = -offset - flip * int32_t(window.rows * window.columns);
  for (Index channel = 0; channel < window.channels; channel += kPanel) {
    const Index count = window.channels - channel;
    IntPanel sums, wide;
    ARMOPS_UNROLL for (I32& sum : sums) sum = splat<I32>(start);
    for_each_pixel<int8_t>(window, channel, [&](const int8_t* pixel) ARMOPS_LAMBDA {
      widen(load_first<Bytes>(pixel, count) ^ flip, wide);
      ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[v] += wide[v];
    });
    FloatPanel means;
    ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) means[v] = to_float(sums[v]) * scale;
    encode(output, channel, count, encoding, means);
  }
}

}  // namespace
}  // namespace armops
