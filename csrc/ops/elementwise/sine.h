// Sine and cosine, of any float32.
#pragma once

#include "kernels/elementwise/activations.h"

namespace armops {
namespace {

// x is some quarter turns and a remainder r, so the result is the sine or the cosine of r, perhaps negated.
template <bool IsCosine>
struct Sine {
  // Up to these magnitudes, the turns times each leading part of pi / 2 are exact: in float32, and in float64.
  static constexpr float kNear = 25000, kFar = 0x1p28f;

  // The lowest bits of `turns` count them.
  template <class V>
  ARMOPS_INLINE static V of_remainder(V r, V turns) {
    // Minimax fits in r^2 of sin(r) / r and of cos(r), within 1e-8 up to pi / 4.
    static constexpr Addend kSine[] = {1, -0.166666542f, 0.00833213236f, -0.00019511374f};
    static constexpr Addend kCosine[] = {1, -0.5f, 0.0416666449f, -0.00138872777f, 2.44286905e-05f};
    const V square = r * r;
    const auto choose = [](F32 sine, F32 cosine, F32 bits) ARMOPS_LAMBDA {
      const U32 quarter = U32(bits) + uint32_t{IsCosine};
      return F32(U32((quarter & 1) == 0 ? sine : cosine) ^ (quarter >> 1 << 31));
    };
    return each(choose, r * horner(square, kSine), horner(square, kCosine), turns);
  }

  template <class V>
  ARMOPS_INLINE static V of_near(V x) {
    constexpr float kRounder = 0x1.8p23f, kParts[] = {0x1.92p0f, 0x1.fbp-12f, 0x1.51p-22f, 0x1.0b4612p-34f};
    const V biased = times_plus(x, 0.636619772f, kRounder), turns = biased - kRounder;
    ARMOPS_UNROLL for (const float part : kParts) x = times_plus(turns, -part, x);
    return of_remainder(x, biased);
  }

  // Each lane's result depends on that lane alone.
  static F32 of_any(F32 x) {
    using F64 = double __attribute__((vector_size(8 * kLanes)));
    constexpr double kRounder = 0x1.8p52, kParts[] = {0x1.921fb4p0, 0x1.4442dp-24, 0x1.8469898cc517p-48};
    const I32 is_beyond = magnitude(x) > kFar;
    F64 r = __builtin_convertvector(magnitude(x) <= kFar ? x : F32{}, F64);
    const F64 turns = r * 0.6366197723675814 + kRounder - kRounder;
    ARMOPS_UNROLL for (const double part : kParts) r -= turns * part;
    const F32 far = of_remainder(__builtin_convertvector(r, F32), F32(__builtin_convertvector(turns, I32)));
    F32 result = magnitude(x) > kNear ? far : of_near(x);
    if (sum_lanes(is_beyond) == 0) return result;
    for (int i = 0; i < kLanes; ++i) {
      if (is_beyond[i]) result[i] = IsCosine ? __builtin_cosf(x[i]) : __builtin_sinf(x[i]);
    }
    return result;
  }
};

}  // namespace
}  // namespace armops
