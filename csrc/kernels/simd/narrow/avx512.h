// AVX-512. portable.h says what each narrow primitive means.
#pragma once

#include "kernels/simd/avx512.h"
// The rest is written over that header.
#include "kernels/simd/narrow/vector.h"

namespace armops {
namespace {

template <>
struct Partial<I8> {
  ARMOPS_INLINE static __mmask64 mask(Index lanes) { return (uint64_t{1} << lanes) - 1; }
  ARMOPS_INLINE static I8 load(const void* address, Index lanes) {
    return I8(_mm512_maskz_loadu_epi8(mask(lanes), address));
  }
  ARMOPS_INLINE static void store(void* address, I8 value, Index lanes) {
    _mm512_mask_storeu_epi8(address, mask(lanes), __m512i(value));
  }
};

ARMOPS_INLINE I16 pack(I32 a, I32 b) { return I16(_mm512_packs_epi32(__m512i(a), __m512i(b))); }
ARMOPS_INLINE I8 pack(I16 a, I16 b) { return I8(_mm512_packs_epi16(__m512i(a), __m512i(b))); }
ARMOPS_INLINE I16 add_saturating(I16 a, I16 b) { return I16(_mm512_adds_epi16(__m512i(a), __m512i(b))); }
ARMOPS_INLINE I16 multiply_high(I16 x, I16 multiplier) {
  return I16(_mm512_mulhrs_epi16(__m512i(x), __m512i(multiplier)));
}

ARMOPS_INLINE I8 look_up(const int8_t (&table)[32], I8 places) {
  const auto half = [&](int first) ARMOPS_LAMBDA {
    const __m512i entries = _mm512_maskz_broadcast_i32x4(0xffff, __m128i(load<Bytes>(table + first)));
    return I8(_mm512_shuffle_epi8(entries, __m512i(places)));
  };
  return places > 15 ? half(16) : half(0);
}

}  // namespace
}  // namespace armops

#include "kernels/simd/narrow/emulated.h"
