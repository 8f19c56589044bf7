// The matrix-vector kernel, for a matrix whose rows lie along the sum.
#pragma once

#include "kernels/simd/vector.h"

namespace armops {
namespace {

template <int Rows>
ARMOPS_INLINE void dot_rows(const float* vector, const float* matrix, Index stride, Index depth, float* out,
                            Index out_stride) {
  F32 sums[Rows][2] = {};
  const auto add_lanes = [&](int half, Index k, Index lanes) ARMOPS_LAMBDA {
    const F32 x = load_first<F32>(vector + k, lanes);
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
      sums[r][half] = multiply_add(x, load_first<F32>(matrix + r * stride + k, lanes), sums[r][half]);
    }
  };
  Index k = 0;
  for (; k + 2 * kLanes <= depth; k += 2 * kLanes) {
    add_lanes(0, k, kLanes);
    add_lanes(1, k + kLanes, kLanes);
  }
  for (; k < depth; k += kLanes) add_lanes(0, k, depth - k);
  ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) out[r * out_stride] = sum_lanes(sums[r][0] + sums[r][1]);
}

inline void dots(const float* vector, const float* matrix, Index stride, Index count, Index depth, float* out,
                 Index out_stride) {
  Index i = 0;
  for (; i + 4 <= count; i += 4)
    dot_rows<4>(vector, matrix + i * stride, stride, depth, out + i * out_stride, out_stride);
  for (; i < count; ++i) dot_rows<1>(vector, matrix + i * stride, stride, depth, out + i * out_stride, out_stride);
}

}  // namespace
}  // namespace armops
