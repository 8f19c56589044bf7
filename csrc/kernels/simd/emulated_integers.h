// The integer primitives that only NEON has instructions for, built on an instruction set's others.
#pragma once

#include "kernels/simd/vector.h"

namespace armops {
namespace {

// x / 2^shift, with ties rounded up. The shift is at most 31.
ARMOPS_INLINE I32 shift_rounding(I32 x, I32 shift) { return (x >> shift) + (I32(U32(x) << 1 >> U32(shift)) & 1); }

// Each 32-bit lane holds four signed bytes. Adds their four products to the sum.
ARMOPS_INLINE I32 dot_quads(I32 sum, I32 a, I32 b) {
  using I16 = int16_t __attribute__((vector_size(sizeof(I32))));
  const auto even = [](I32 x) { return I32(I16(x) << 8 >> 8); };
  const auto odd = [](I32 x) { return I32(I16(x) >> 8); };
  return dot_pairs(dot_pairs(sum, even(a), even(b)), odd(a), odd(b));
}

// The order in which dot_pairs wants a vector of weights.
ARMOPS_INLINE I32 order_pairs(I32 pairs) { return pairs; }

}  // namespace
}  // namespace armops
