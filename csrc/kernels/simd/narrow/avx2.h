// AVX2. portable.h says what each narrow primitive means.
#pragma once

#include "kernels/simd/avx2.h"
// The rest is written over that header.
#include "kernels/simd/narrow/vector.h"

namespace armops {
namespace {

ARMOPS_INLINE I16 pack(I32 a, I32 b) { return I16(_mm256_packs_epi32(__m256i(a), __m256i(b))); }
ARMOPS_INLINE I8 pack(I16 a, I16 b) { return I8(_mm256_packs_epi16(__m256i(a), __m256i(b))); }
ARMOPS_INLINE I16 add_saturating(I16 a, I16 b) { return I16(_mm256_adds_epi16(__m256i(a), __m256i(b))); }
ARMOPS_INLINE I16 multiply_high(I16 x, I16 multiplier) {
  return I16(_mm256_mulhrs_epi16(__m256i(x), __m256i(multiplier)));
}

ARMOPS_INLINE I8 look_up(const int8_t (&table)[32], I8 places) {
  const auto half = [&](int first) ARMOPS_LAMBDA {
    return I8(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(__m128i(load<Bytes>(table + first))), __m256i(places)));
  };
  return places > 15 ? half(16) : half(0);
}

}  // namespace
}  // namespace armops

#include "kernels/simd/narrow/emulated.h"
