// A load of one value for each lane, from anywhere.
#pragma once

#include "kernels/simd/vector.h"

namespace armops {
namespace {

// Lane i is values[offsets[i]], or zero if that offset is negative. values[0] may be read in any case.
ARMOPS_INLINE F32 gather(const float* values, I32 offsets) {
#if defined(ARMOPS_AVX512)
  const __m512i places = __m512i(offsets);
  return _mm512_mask_i32gather_ps(F32{}, _mm512_cmpge_epi32_mask(places, __m512i{}), places, values, sizeof(float));
#elif defined(ARMOPS_AVX2)
  return _mm256_mask_i32gather_ps(F32{}, values, __m256i(offsets), F32(~offsets), sizeof(float));
#else
  const I32 is_inside = offsets >= 0, places = offsets & is_inside;
  return F32(I32(F32{values[places[0]], values[places[1]], values[places[2]], values[places[3]]}) & is_inside);
#endif
}

}  // namespace
}  // namespace armops
