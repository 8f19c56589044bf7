// AVX-512 F, BW, DQ and VL. portable.h says what each primitive means.
#pragma once

// GCC 12 warns of the deliberately undefined operands in its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

namespace armops {
namespace {
constexpr char kIsaName[] = "avx512";
constexpr double kMacsPerCycle = 24;
constexpr int kLanes = 16;
constexpr int kRegisters = 32;
constexpr bool kMultipliesByLane = false;
}  // namespace
}  // namespace armops

#include "kernels/simd/vector.h"

namespace armops {
namespace {

template <class V>
  requires(kLanesOf<V> == 16)
struct Partial<V> {
  ARMOPS_INLINE static __mmask16 mask(Index lanes) { return __mmask16((1u << lanes) - 1); }
  ARMOPS_INLINE static V load(const void* address, Index lanes) {
    if constexpr (sizeof(V) == 64) return V(_mm512_maskz_loadu_ps(mask(lanes), address));
    if constexpr (sizeof(V) == 32) return V(_mm256_maskz_loadu_epi16(mask(lanes), address));
    if constexpr (sizeof(V) == 16) return V(_mm_maskz_loadu_epi8(mask(lanes), address));
  }
  ARMOPS_INLINE static void store(void* address, V value, Index lanes) {
    if constexpr (sizeof(V) == 64) _mm512_mask_storeu_ps(address, mask(lanes), __m512(value));
    if constexpr (sizeof(V) == 32) _mm256_mask_storeu_epi16(address, mask(lanes), __m256i(value));
    if constexpr (sizeof(V) == 16) _mm_mask_storeu_epi8(address, mask(lanes), __m128i(value));
  }
};

ARMOPS_INLINE F32 multiply_add(F32 a, F32 b, F32 sum) { return _mm512_fmadd_ps(a, b, sum); }

// x86 returns the second operand when either is NaN.
ARMOPS_INLINE F32 at_least(F32 x, F32 low) { return _mm512_max_ps(low, x); }
ARMOPS_INLINE F32 at_most(F32 x, F32 high) { return _mm512_min_ps(high, x); }
ARMOPS_INLINE F32 maximum(F32 a, F32 b) { return _mm512_mask_max_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a); }

ARMOPS_INLINE F32 load_repeated_four(const float* address) {
  return _mm512_maskz_broadcast_f32x4(0xffff, _mm_loadu_ps(address));
}

ARMOPS_INLINE F32 square_root(F32 x) { return _mm512_sqrt_ps(x); }
ARMOPS_INLINE I32 round_to_int(F32 x) { return I32(_mm512_cvtps_epi32(x)); }

ARMOPS_INLINE U32 widen(U16 x) { return U32(_mm512_cvtepu16_epi32(__m256i(x))); }
ARMOPS_INLINE U16 narrow(U32 x) { return U16(_mm512_cvtepi32_epi16(__m512i(x))); }
ARMOPS_INLINE F32 from_half(U16 half) { return _mm512_cvtph_ps(__m256i(half)); }
ARMOPS_INLINE U16 to_half(F32 x) { return U16(_mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT)); }

ARMOPS_INLINE void widen(Bytes x, I32 (&wide)[1]) { wide[0] = I32(_mm512_cvtepi8_epi32(__m128i(x))); }

ARMOPS_INLINE Bytes saturate(const I32 (&wide)[1], int32_t zero_point) {
  const __m256i shorts = _mm512_cvtsepi32_epi16(__m512i(wide[0]));
  return Bytes(_mm256_cvtsepi16_epi8(_mm256_adds_epi16(shorts, _mm256_set1_epi16(int16_t(zero_point)))));
}

ARMOPS_INLINE I32 multiply_high(I32 x, I32 multiplier) {
  const __m512i half = _mm512_set1_epi64(1 << 30), a = __m512i(x), b = __m512i(multiplier);
  const __m512i even = _mm512_mul_epi32(a, b) + half;
  const __m512i odd = _mm512_mul_epi32(_mm512_srli_epi64(a, 32), _mm512_srli_epi64(b, 32)) + half;
  return I32(_mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64(even, 31), _mm512_slli_epi64(odd, 1)));
}

ARMOPS_INLINE I32 dot_pairs(I32 sum, I32 a, I32 b) { return add(sum, I32(_mm512_madd_epi16(__m512i(a), __m512i(b)))); }

}  // namespace
}  // namespace armops

#include "kernels/simd/emulated_integers.h"
