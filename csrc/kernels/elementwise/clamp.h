// The part of the epilogue that every algorithm applies while its sums are in registers.
#pragma once

#include "kernels/simd/vector.h"

namespace armops {
namespace {

template <class V, int Rows, int Vectors>
ARMOPS_INLINE void clamp_tile(V (&tile)[Rows][Vectors], Clamp clamp) {
  if (clamp.low > -kInfinity) {
    const V low = splat<V>(Scalar<V>(clamp.low));
    ARMOPS_UNROLL for (auto& row : tile) ARMOPS_UNROLL for (V& value : row) value = at_least(value, low);
  }
  if (clamp.high < kInfinity) {
    const V high = splat<V>(Scalar<V>(clamp.high));
    ARMOPS_UNROLL for (auto& row : tile) ARMOPS_UNROLL for (V& value : row) value = at_most(value, high);
  }
}

}  // namespace
}  // namespace armops
