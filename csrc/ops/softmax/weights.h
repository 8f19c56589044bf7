// The exponential of softmax and attention.
#pragma once

#include "kernels/elementwise/rows.h"

namespace armops {
namespace {

// 2^Lift * e^x for x <= 0, and exactly zero from e^x = 2^-Depth down. Keeps a NaN. The factor keeps the smallest
// weights from being subnormal, and their sum cancels it.
template <int Lift, int Depth>
ARMOPS_INLINE F32 lifted_exponential(F32 x) {
  constexpr float kRounder = 0x1.8p23f + Depth, kRest = 1 << (Lift + 127 - Depth);
  const F32 log2e = splat<F32>(1.44269504f);
  x = at_least(x, splat<F32>(-0.693147181f * Depth));
  const F32 biased = multiply_add(x, log2e, splat<F32>(kRounder)), r = multiply_add(x, log2e, kRounder - biased);
  // A minimax fit of 2^r on [-1/2, 1/2], within 1e-7.
  constexpr float kSeries[] = {0.00967151297f, 0.0555073375f, 0.240222421f, 0.693146978f, 1};
  F32 series = splat<F32>(kRest * 0.00132647274f);
  ARMOPS_UNROLL for (const float term : kSeries) series = multiply_add(series, r, splat<F32>(kRest * term));
  return series * F32(U32(biased) << 23);
}

// What to subtract from a row's scores. A row that is all masked then has weights of zero, and not NaN.
ARMOPS_INLINE F32 shift_for(F32 peak) { return peak == -kInfinity ? F32{} : peak; }

}  // namespace
}  // namespace armops
