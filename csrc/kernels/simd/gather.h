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

// Lane i of `first` is values[offsets[i]], and of `second` the value after it. That takes half the loads of two
// gathers.
ARMOPS_INLINE void gather_pairs(const float* values, const int32_t* offsets, F32& first, F32& second) {
  using Pairs = double __attribute__((vector_size(sizeof(F32))));
  // Each four lanes' pairs are loaded into those same lanes of two vectors, since shuffles within them are cheap.
  const auto pairs_from = [&]<int... I>(int lane, std::integer_sequence<int, I...>) ARMOPS_LAMBDA {
    return F32(Pairs{load<double>(values + offsets[I / 2 * 4 + I % 2 + lane])...});
  };
  constexpr std::make_integer_sequence<int, kLanes / 2> kHalf;
  const F32 low = pairs_from(0, kHalf), high = pairs_from(2, kHalf);
  [&]<int... I>(std::integer_sequence<int, I...>) ARMOPS_LAMBDA {
    first = pick_lanes<(I / 4 * 4 + I % 2 * 2 + I % 4 / 2 * kLanes)...>(low, high);
    second = pick_lanes<(I / 4 * 4 + I % 2 * 2 + I % 4 / 2 * kLanes + 1)...>(low, high);
  }(std::make_integer_sequence<int, kLanes>{});
}

}  // namespace
}  // namespace armops
