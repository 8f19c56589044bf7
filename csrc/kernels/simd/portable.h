// Any CPU: 128-bit vectors in the compiler's own notation. This file also defines what each primitive means.
#pragma once

namespace armops {
namespace {
constexpr char kIsaName[] = "portable";
// In float32, on a typical core. Algorithms are chosen by it.
constexpr double kMacsPerCycle = 4;
constexpr int kLanes = 4;
constexpr int kRegisters = 16;
// Whether a multiply can take one operand from a lane of a register, as NEON's can.
constexpr bool kMultipliesByLane = false;
}  // namespace
}  // namespace armops

#include "kernels/simd/vector.h"

namespace armops {
namespace {

// These kernels are the last resort, and inlining their partial moves would double their size.
template <class V>
  requires(sizeof(V) <= sizeof(F32))
struct Partial<V> {
  [[gnu::noinline]] static V load(const void* address, Index lanes) {
    V value{};
    copy_short<sizeof(V), sizeof(Scalar<V>)>(&value, address, lanes * sizeof(Scalar<V>));
    return value;
  }
  [[gnu::noinline]] static void store(void* address, V value, Index lanes) {
    copy_short<sizeof(V), sizeof(Scalar<V>)>(address, &value, lanes * sizeof(Scalar<V>));
  }
};

ARMOPS_INLINE F32 multiply_add(F32 a, F32 b, F32 sum) { return a * b + sum; }

// Both keep a NaN in x.
ARMOPS_INLINE F32 at_least(F32 x, F32 low) { return x < low ? low : x; }
ARMOPS_INLINE F32 at_most(F32 x, F32 high) { return x > high ? high : x; }
// Keeps a NaN in either.
ARMOPS_INLINE F32 maximum(F32 a, F32 b) { return ((a > b) | (a != a)) ? a : b; }

// Four values, over and over.
ARMOPS_INLINE F32 load_repeated_four(const float* address) { return load<F32>(address); }

ARMOPS_INLINE F32 square_root(F32 x) {
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

// To nearest, ties to even, for magnitudes below 2^22.
ARMOPS_INLINE I32 round_to_int(F32 x) { return __builtin_convertvector((x + 0x1.8p23f) - 0x1.8p23f, I32); }

ARMOPS_INLINE U32 widen(U16 x) { return __builtin_convertvector(x, U32); }
ARMOPS_INLINE U16 narrow(U32 x) { return __builtin_convertvector(x, U16); }

ARMOPS_INLINE F32 from_half(U16 half) {
  const U32 bits = widen(half), shifted = (bits & 0x7fff) << 13;
  // Rebiasing by a multiplication also normalises subnormal values.
  const U32 finite = U32(F32(shifted) * 0x1p112f);
  return F32((shifted >= 0x0f800000 ? shifted | 0x7f800000 : finite) | (bits & 0x8000) << 16);
}

ARMOPS_INLINE U16 to_half(F32 x) {
  const F32 size = at_most(magnitude(x), splat<F32>(65536));
  // Adding a power of two 2^13 times as large rounds to half precision, and leaves the result in the low bits.
  const U32 exponent = U32(at_least(size, splat<F32>(0x1p-14f))) & 0x7f800000;
  const U32 mantissa = U32(size + F32(exponent + (13 << 23))) & 0xfff;
  const U32 half = x != x ? splat<U32>(0x7e00) : (exponent >> 13) - (113 << 10) + mantissa;
  return narrow(half | (U32(x) >> 16 & 0x8000));
}

ARMOPS_INLINE void widen(Bytes x, I32 (&wide)[kPanelVectors]) {
  for (int i = 0; i < kPanel; ++i) wide[i / kLanes][i % kLanes] = x[i];
}

// Adds the zero point, which is within a signed byte, and saturates.
ARMOPS_INLINE Bytes saturate(const I32 (&wide)[kPanelVectors], int32_t zero_point) {
  Bytes x;
  for (int i = 0; i < kPanel; ++i) x[i] = int8_t(within(Index{wide[i / kLanes][i % kLanes]} + zero_point, -128, 127));
  return x;
}

// (x * multiplier + 2^30) >> 31, for a multiplier that is not negative.
ARMOPS_INLINE I32 multiply_high(I32 x, I32 multiplier) {
  for (int i = 0; i < kLanes; ++i) x[i] = int32_t((Index{x[i]} * multiplier[i] + (1 << 30)) >> 31);
  return x;
}

// Each 32-bit lane holds two signed 16-bit values. Adds their two products to the sum.
ARMOPS_INLINE I32 dot_pairs(I32 sum, I32 a, I32 b) {
  return add(add(sum, (a << 16 >> 16) * (b << 16 >> 16)), (a >> 16) * (b >> 16));
}

}  // namespace
}  // namespace armops

#include "kernels/simd/emulated_integers.h"
