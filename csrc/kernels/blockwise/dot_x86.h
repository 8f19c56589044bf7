// VPMADDUBSW, which multiplies unsigned bytes by signed ones and adds each pair in 16 bits.
#pragma once

#include "kernels/blockwise/tile.h"

namespace armops {
namespace {

// The sums stay in 16 bits for a whole block. They may wrap on the way, but kLongestHalf keeps the end in range.
template <int Rows>
struct PairsDot : SignedDot {
  using Sum = I32;
  using Scale = I32;
  static constexpr int kRows = Rows, kVectors = kPanelVectors;
  static constexpr bool kUnsignedWeights = true, kSumsIn16Bits = true;

  ARMOPS_INLINE static I32 start(int32_t word) { return splat<I32>(word); }

  template <int Word>
  ARMOPS_INLINE static I32 add(I32 sum, I8 weights, const int8_t* levels) {
    // With the intrinsics, GCC 12 computes many products ahead, and spills them.
    I32 pairs;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                 : "+v"(sum), "=&v"(pairs)
                 : "v"(weights), "v"(repeated<Word>(levels)));
    return sum;
  }

  ARMOPS_INLINE static I32 scale(I32 scales) { return I32(U32(scales) << 16 | (U32(scales) & 0xffff)); }
  ARMOPS_INLINE static F32 scaled(I32 sum, I32 scale) { return to_float(dot_pairs(I32{}, sum, scale)); }

  ARMOPS_INLINE static I8 look_up(Bytes table, I8 places) {
#ifdef __AVX512F__
    return I8(_mm512_shuffle_epi8(_mm512_maskz_broadcast_i32x4(0xffff, __m128i(table)), __m512i(places)));
#else
    return I8(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(__m128i(table)), __m256i(places)));
#endif
  }
};

}  // namespace
}  // namespace armops
