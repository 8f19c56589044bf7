// NEON. portable.h and emulated.h say what each narrow primitive means.
#pragma once

#include "kernels/simd/neon.h"
// The rest is written over that header.
#include "kernels/simd/narrow/vector.h"

namespace armops {
namespace {

ARMOPS_INLINE I16 pack(I32 a, I32 b) { return vqmovn_high_s32(vqmovn_s32(a), b); }
ARMOPS_INLINE I8 pack(I16 a, I16 b) { return vqmovn_high_s16(vqmovn_s16(a), b); }
ARMOPS_INLINE I16 add_saturating(I16 a, I16 b) { return vqaddq_s16(a, b); }
ARMOPS_INLINE I16 multiply_high(I16 x, I16 multiplier) { return vqrdmulhq_s16(x, multiplier); }
ARMOPS_INLINE I8 look_up(const int8_t (&table)[32], I8 places) {
  return vqtbl2q_s8(vld1q_s8_x2(table), uint8x16_t(places));
}

ARMOPS_INLINE I32 shift_left_saturating(I32 x, I32 shift) { return vqshlq_s32(x, shift); }

template <int Half>
ARMOPS_INLINE I16 subtract_widening(I8 a, I8 b) {
  return Half ? vsubl_high_s8(a, b) : vsubl_s8(vget_low_s8(a), vget_low_s8(b));
}

template <int Shift>
ARMOPS_INLINE I8 pack_shifted(I16 a, I16 b) {
  return vqshrn_high_n_s16(vqshrn_n_s16(a, Shift), b, Shift);
}

ARMOPS_INLINE I8 high_bytes(I16 a, I16 b) { return unzip<1>(I8(a), I8(b)); }

ARMOPS_INLINE I8 interpolate(I16 first_middles, I16 second_middles, I8 rises, I16 first, I16 second) {
  const I8 fractions = unzip<0>(I8(first), I8(second)) ^ -128;
  return high_bytes(vmlal_s8(first_middles, vget_low_s8(rises), vget_low_s8(fractions)),
                    vmlal_high_s8(second_middles, rises, fractions));
}

}  // namespace
}  // namespace armops
