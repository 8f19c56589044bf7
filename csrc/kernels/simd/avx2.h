// AVX2 with FMA and F16C. portable.h says what each primitive means.
#pragma once

#include <immintrin.h>

namespace armops {
namespace {
constexpr char kIsaName[] = "avx2";
constexpr double kMacsPerCycle = 16;
constexpr int kLanes = 8;
constexpr int kRegisters = 16;
constexpr bool kMultipliesByLane = false;
}  // namespace
}  // namespace armops

#include "kernels/simd/vector.h"

namespace armops {
namespace {

template <class V>
  requires(sizeof(V) == 32 && sizeof(Scalar<V>) == 4)
struct Partial<V> {
  ARMOPS_INLINE static __m256i mask(Index lanes) { return __m256i(I32{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(lanes)); }
  ARMOPS_INLINE static V load(const void* address, Index lanes) {
    return V(_mm256_maskload_ps(static_cast<const float*>(address), mask(lanes)));
  }
  // AMD's cores run a masked store as microcode, which takes several times as long as these pieces.
  ARMOPS_INLINE static void store(void* address, V value, Index lanes) {
    float* to = static_cast<float*>(address);
    __m128 rest = _mm256_castps256_ps128(__m256(value));
    if (lanes & 4) {
      _mm_storeu_ps(to, rest);
      rest = _mm256_extractf128_ps(__m256(value), 1);
    }
    if (lanes & 2) {
      _mm_storeu_si64(to + (lanes & 4), __m128i(rest));
      rest = _mm_movehl_ps(rest, rest);
    }
    if (lanes & 1) _mm_storeu_si32(to + (lanes & 6), __m128i(rest));
  }
};

ARMOPS_INLINE F32 multiply_add(F32 a, F32 b, F32 sum) { return _mm256_fmadd_ps(a, b, sum); }

// x86 returns the second operand when either is NaN.
ARMOPS_INLINE F32 at_least(F32 x, F32 low) { return _mm256_max_ps(low, x); }
ARMOPS_INLINE F32 at_most(F32 x, F32 high) { return _mm256_min_ps(high, x); }
ARMOPS_INLINE F32 maximum(F32 a, F32 b) { return F32(I32(at_least(a, b)) | (b != b)); }

ARMOPS_INLINE F32 load_repeated_four(const float* address) {
  return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(address));
}

ARMOPS_INLINE F32 square_root(F32 x) { return _mm256_sqrt_ps(x); }
ARMOPS_INLINE I32 round_to_int(F32 x) { return I32(_mm256_cvtps_epi32(x)); }

ARMOPS_INLINE U32 widen(U16 x) { return U32(_mm256_cvtepu16_epi32(__m128i(x))); }
ARMOPS_INLINE U16 narrow(U32 x) {
  return U16(_mm_packus_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1)));
}
ARMOPS_INLINE F32 from_half(U16 half) { return _mm256_cvtph_ps(__m128i(half)); }
ARMOPS_INLINE U16 to_half(F32 x) { return U16(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

ARMOPS_INLINE void widen(Bytes x, I32 (&wide)[2]) {
  wide[0] = I32(_mm256_cvtepi8_epi32(__m128i(x)));
  wide[1] = I32(_mm256_cvtepi8_epi32(_mm_srli_si128(__m128i(x), 8)));
}

ARMOPS_INLINE Bytes saturate(const I32 (&wide)[2], int32_t zero_point) {
  const __m256i packed = _mm256_permute4x64_epi64(_mm256_packs_epi32(__m256i(wide[0]), __m256i(wide[1])), 0xd8);
  const __m256i shorts = _mm256_adds_epi16(packed, _mm256_set1_epi16(int16_t(zero_point)));
  return Bytes(_mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1)));
}

ARMOPS_INLINE I32 multiply_high(I32 x, I32 multiplier) {
  const __m256i half = _mm256_set1_epi64x(1 << 30), a = __m256i(x), b = __m256i(multiplier);
  const __m256i even = _mm256_mul_epi32(a, b) + half;
  const __m256i odd = _mm256_mul_epi32(_mm256_srli_epi64(a, 32), _mm256_srli_epi64(b, 32)) + half;
  return I32(_mm256_blend_epi32(_mm256_srli_epi64(even, 31), _mm256_slli_epi64(odd, 1), 0xaa));
}

// VPMADDUBSW would be faster, but saturates at 16 bits.
ARMOPS_INLINE I32 dot_pairs(I32 sum, I32 a, I32 b) { return add(sum, I32(_mm256_madd_epi16(__m256i(a), __m256i(b)))); }

}  // namespace
}  // namespace armops

#include "kernels/simd/emulated_integers.h"
