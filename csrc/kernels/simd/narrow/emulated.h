// The narrow primitives that only NEON has instructions for. The others are in portable.h.
#pragma once

#include "kernels/simd/narrow/vector.h"

namespace armops {
namespace {

ARMOPS_INLINE I32 shift_left_saturating(I32 x, I32 shift) {
  const I32 limit = splat<I32>(INT32_MAX) >> shift;
  return x > limit ? splat<I32>(INT32_MAX) : x < ~limit ? splat<I32>(INT32_MIN) : I32(U32(x) << U32(shift));
}

// a - b, for the bytes that `unpack` takes.
template <int Half>
ARMOPS_INLINE I16 subtract_widening(I8 a, I8 b) {
  return I16(unpack<Half>(I8(a ^ -128), I8{})) - I16(unpack<Half>(I8(b ^ -128), I8{}));
}

template <int Shift>
ARMOPS_INLINE I8 pack_shifted(I16 a, I16 b) {
  return pack(I16(a >> Shift), I16(b >> Shift));
}

ARMOPS_INLINE I8 high_bytes(I16 a, I16 b) { return pack_shifted<8>(a, b); }

// The high bytes of middle + rise * (the position's low byte - 128), which wraps at 16 bits.
ARMOPS_INLINE I8 interpolate(I16 first_middles, I16 second_middles, I8 rises, I16 first, I16 second) {
  using Wrapping = uint16_t __attribute__((vector_size(sizeof(I16))));
  const auto line = [](I16 middle, I8 doubled_rises, I16 position) ARMOPS_LAMBDA {
    return I16(Wrapping(middle) + Wrapping((I16(doubled_rises) >> 8) * ((position & 0xff) - 128)));
  };
  return high_bytes(line(first_middles, unpack<0>(rises, rises), first),
                    line(second_middles, unpack<1>(rises, rises), second));
}

}  // namespace
}  // namespace armops
