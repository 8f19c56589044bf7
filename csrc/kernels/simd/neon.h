// NEON, from ARMv8.0 up. portable.h says what each primitive means.
#pragma once

#include <arm_neon.h>

namespace armops {
namespace {
constexpr char kIsaName[] = "neon";
constexpr double kMacsPerCycle = 8;
constexpr int kLanes = 4;
constexpr int kRegisters = 32;
constexpr bool kMultipliesByLane = true;
}  // namespace
}  // namespace armops

#include "kernels/simd/vector.h"

namespace armops {
namespace {

template <class V>
  requires(sizeof(V) == 16)
struct Moves<V> {
  template <int Count>
  ARMOPS_INLINE static void load_adjacent(const void* address, V* values) {
    const auto unpack = [&](auto group) ARMOPS_LAMBDA {
      ARMOPS_UNROLL for (int i = 0; i < Count; ++i) values[i] = V(group.val[i]);
    };
    const uint8_t* bytes = static_cast<const uint8_t*>(address);
    if constexpr (Count == 1) *values = load<V>(address);
    if constexpr (Count == 2) unpack(vld1q_u8_x2(bytes));
    if constexpr (Count == 3) unpack(vld1q_u8_x3(bytes));
    if constexpr (Count == 4) unpack(vld1q_u8_x4(bytes));
  }
  ARMOPS_INLINE static V load_copy(const void* address) {
    V value;
    asm volatile("ld1 {%0.16b}, [%1]" : "=w"(value) : "r"(address) : "memory");
    return value;
  }
  template <class T>
  ARMOPS_INLINE static V load_and_advance(const T*& address, Index step) {
    V value;
    asm volatile("ld1 {%0.16b}, [%1], %2" : "=w"(value), "+r"(address) : "r"(step * Index{sizeof(T)}) : "memory");
    return value;
  }
  template <class T>
  ARMOPS_INLINE static void store_and_advance(T*& address, Index step, V value) {
    asm volatile("st1 {%1.16b}, [%0], %2" : "+r"(address) : "w"(value), "r"(step * Index{sizeof(T)}) : "memory");
  }
};

ARMOPS_INLINE F32 multiply_add(F32 a, F32 b, F32 sum) { return vfmaq_f32(sum, a, b); }

// With the intrinsics, GCC 12 moves a full tile's sums between registers, and spills some.
template <int Lane>
ARMOPS_INLINE F32 multiply_add_lane(F32 a, F32 b, F32 sum) {
  asm("fmla %0.4s, %1.4s, %2.s[%3]" : "+w"(sum) : "w"(b), "w"(a), "i"(Lane));
  return sum;
}

ARMOPS_INLINE F32 at_least(F32 x, F32 low) { return vmaxq_f32(x, low); }
ARMOPS_INLINE F32 at_most(F32 x, F32 high) { return vminq_f32(x, high); }
ARMOPS_INLINE F32 maximum(F32 a, F32 b) { return vmaxq_f32(a, b); }

#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
using F16 = float16_t __attribute__((vector_size(16)));

ARMOPS_INLINE F16 multiply_add(F16 a, F16 b, F16 sum) { return vfmaq_f16(sum, a, b); }

template <int Lane>
ARMOPS_INLINE F16 multiply_add_lane(F16 a, F16 b, F16 sum) {
  asm("fmla %0.8h, %1.8h, %2.h[%3]" : "+w"(sum) : "w"(b), "x"(a), "i"(Lane));
  return sum;
}

ARMOPS_INLINE F16 at_least(F16 x, F16 low) { return vmaxq_f16(x, low); }
ARMOPS_INLINE F16 at_most(F16 x, F16 high) { return vminq_f16(x, high); }
ARMOPS_INLINE F16 maximum(F16 a, F16 b) { return vmaxq_f16(a, b); }
#endif

ARMOPS_INLINE F32 load_repeated_four(const float* address) { return load<F32>(address); }

ARMOPS_INLINE F32 square_root(F32 x) { return vsqrtq_f32(x); }
ARMOPS_INLINE I32 round_to_int(F32 x) { return vcvtnq_s32_f32(x); }

ARMOPS_INLINE U32 widen(U16 x) { return vmovl_u16(x); }
ARMOPS_INLINE U16 narrow(U32 x) { return vmovn_u32(x); }
ARMOPS_INLINE F32 from_half(U16 half) { return vcvt_f32_f16(vreinterpret_f16_u16(half)); }
ARMOPS_INLINE U16 to_half(F32 x) { return vreinterpret_u16_f16(vcvt_f16_f32(x)); }

ARMOPS_INLINE void widen(Bytes x, I32 (&wide)[4]) {
  const int16x8_t low = vmovl_s8(vget_low_s8(x)), high = vmovl_high_s8(x);
  wide[0] = vmovl_s16(vget_low_s16(low));
  wide[1] = vmovl_high_s16(low);
  wide[2] = vmovl_s16(vget_low_s16(high));
  wide[3] = vmovl_high_s16(high);
}

ARMOPS_INLINE Bytes saturate(const I32 (&wide)[4], int32_t zero_point) {
  const int16x8_t zero = vdupq_n_s16(int16_t(zero_point));
  const int16x8_t low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(wide[0]), wide[1]), zero);
  const int16x8_t high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(wide[2]), wide[3]), zero);
  return vqmovn_high_s16(vqmovn_s16(low), high);
}

ARMOPS_INLINE I32 multiply_high(I32 x, I32 multiplier) { return vqrdmulhq_s32(x, multiplier); }
ARMOPS_INLINE I32 shift_rounding(I32 x, I32 shift) { return vrshlq_s32(x, -shift); }

ARMOPS_INLINE I32 dot_quads(I32 sum, I32 a, I32 b) {
  const int8x16_t x = int8x16_t(a), y = int8x16_t(b);
#ifdef __ARM_FEATURE_DOTPROD
  return vdotq_s32(sum, x, y);
#else
  const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y))), high = vpaddlq_s16(vmull_high_s8(x, y));
  return add(sum, I32(vpaddq_s32(low, high)));
#endif
}

// The first of each pair goes to the lower half, where a widening multiply finds it.
ARMOPS_INLINE I32 order_pairs(I32 pairs) {
  return I32(pick_lanes<0, 2, 4, 6, 1, 3, 5, 7>(int16x8_t(pairs), int16x8_t(pairs)));
}

}  // namespace
}  // namespace armops
