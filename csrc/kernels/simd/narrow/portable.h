// Any CPU. This file and emulated.h also define what each narrow primitive means.
#pragma once

#include "kernels/simd/portable.h"
// The rest is written over that header.
#include "kernels/simd/narrow/vector.h"

namespace armops {
namespace {

template <class Narrow, class Wide>
ARMOPS_INLINE Narrow pack_into(Wide a, Wide b) {
  constexpr int kHighest = (1 << (8 * sizeof(Scalar<Narrow>) - 1)) - 1;
  const auto clamp = [](Wide x) ARMOPS_LAMBDA {
    const Wide low = splat<Wide>(~kHighest), high = splat<Wide>(kHighest);
    return Narrow(x < low ? low : x > high ? high : x);
  };
  return unzip<0>(clamp(a), clamp(b));
}

// Each block has a's values and then b's, saturated.
ARMOPS_INLINE I16 pack(I32 a, I32 b) { return pack_into<I16>(a, b); }
ARMOPS_INLINE I8 pack(I16 a, I16 b) { return pack_into<I8>(a, b); }

inline I16 add_saturating(I16 a, I16 b) {
  for (int i = 0; i < kLanesOf<I16>; ++i) a[i] = int16_t(within(a[i] + b[i], INT16_MIN, INT16_MAX));
  return a;
}

// (x * multiplier + 2^14) >> 15, for a multiplier that is not negative.
inline I16 multiply_high(I16 x, I16 multiplier) {
  for (int i = 0; i < kLanesOf<I16>; ++i) x[i] = int16_t((x[i] * multiplier[i] + (1 << 14)) >> 15);
  return x;
}

inline I8 look_up(const int8_t (&table)[32], I8 places) {
  for (int i = 0; i < kGroup; ++i) places[i] = table[places[i]];
  return places;
}

}  // namespace
}  // namespace armops

#include "kernels/simd/narrow/emulated.h"
