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

template <class V, class Larger>
void max_pool_of(const Window& shared, void* output, Larger larger) {
  using T = Scalar<V>;
  constexpr int kWidth = kLanesOf<V>;
  const Window window = shared;
  const auto pool = [&]<int Vectors>(Index channel, Index lanes) ARMOPS_LAMBDA {
    V largest[Vectors];
    ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
      largest[v] = load_first<V>(static_cast<const T*>(window.input) + channel + v * kWidth, lanes);
    }
    for_each_pixel<T>(window, channel, [&](const T* pixel) ARMOPS_LAMBDA {
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) largest[v] =
          larger(largest[v], load_first<V>(pixel + v * kWidth, lanes));
    });
    ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
      store_first(static_cast<T*>(output) + channel + v * kWidth, largest[v], lanes);
    }
  };
  Index channel = 0;
  for (; channel + 4 * kWidth <= window.channels; channel += 4 * kWidth) pool.template operator()<4>(channel, kWidth);
  for (; channel < window.channels; channel += kWidth) pool.template operator()<1>(channel, window.channels - channel);
}

inline void max_pool(const Window& window, void* output) {
  using UnsignedBytes = uint8_t __attribute__((vector_size(sizeof(Bytes))));
  const auto larger = [](auto a, auto b) { return a > b ? a : b; };
  if (window.type == DType::kInt8) return max_pool_of<Bytes>(window, output, larger);
  if (window.type == DType::kUInt8) return max_pool_of<UnsignedBytes>(window, output, larger);
  max_pool_of<F32>(window, output, [](F32 a, F32 b) { return maximum(a, b); });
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
