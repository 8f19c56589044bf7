// NEON's products of bytes.
#pragma once

#include "kernels/blockwise/tile.h"

namespace armops {
namespace {

struct NeonDot : SignedDot {
  static constexpr int kRows = 4;
  ARMOPS_INLINE static I8 look_up(Bytes table, I8 places) { return vqtbl1q_s8(table, uint8x16_t(places)); }
};

#ifdef __ARM_FEATURE_DOTPROD

struct LaneDot : NeonDot {
  using Sum = I32;
  static constexpr int kVectors = 2;
  static constexpr bool kSumsIn16Bits = false;

  ARMOPS_INLINE static I32 start(int32_t) { return I32{}; }
  template <int Word>
  ARMOPS_INLINE static I32 add(I32 sum, I8 weights, const int8_t* levels) {
    return add_lane<Word % 4>(sum, weights, load<I8>(levels + Word / 4 * 16));
  }
  ARMOPS_INLINE static F32 scaled(I32 sum, F32 scale) { return to_float(sum) * scale; }

  // With the intrinsic, GCC 12 moves a full tile's sums between registers, and spills some.
  template <int Lane>
  ARMOPS_INLINE static I32 add_lane(I32 sum, I8 weights, I8 levels) {
    asm("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sum) : "w"(weights), "w"(levels), "i"(Lane));
    return sum;
  }
};

// A sum that starts from this float's bits is that float plus the sum. So one multiply-add both converts and scales it,
// and the load ports, which have time to spare, do the rest.
struct BiasedScale {
  static constexpr float kBias = 0x1.8p23f;
  F32 factor, offset, bias;

  ARMOPS_INLINE static BiasedScale of(F32 scales) { return {scales, scales * -kBias, splat<F32>(kBias)}; }
  ARMOPS_INLINE I32 start() const { return I32(fresh(bias)); }
  // `loaded` is the factor.
  ARMOPS_INLINE F32 scaled(I32 sum, F32 loaded) const { return multiply_add_whole(F32(sum), loaded, fresh(offset)); }

  // Copying a register would take a multiply's turn.
  template <class V>
  ARMOPS_INLINE static V fresh(const V& stored) {
    V value;
    asm volatile("ldr %q0, %1" : "=w"(value) : "m"(stored));
    return value;
  }
  ARMOPS_INLINE static F32 multiply_add_whole(F32 a, F32 b, F32 sum) {
    asm volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
  }
};

#endif

}  // namespace
}  // namespace armops
