// Multiplies 8-bit pixels by a factor for each channel, in 16 bits. docs/accuracy.md has the arithmetic.
#pragma once

#include "kernels/int8/requantize.h"

namespace armops {
namespace {

inline void gate(const Int8GateArgs& shared) {
  const Int8GateArgs args = shared;
  int16_t shift = 0;
  while (args.ratio > float(1 << shift)) ++shift;
  const float unit = args.ratio * float(1 << (15 - shift));
  const I8 input_zero = splat<I8>(int8_t(args.input_zero_point));
  const I16 shifts = splat<I16>(shift);
  const I16 output_zero = splat<I16>(int16_t(args.output_zero_point));
  for_each_part<kGroup>(args.channels, [&](Index channel, Index count) ARMOPS_LAMBDA {
    const auto multipliers = [&](int v) ARMOPS_LAMBDA {
      const Index lanes = count - v * kLanes;
      const F32 factors = lanes > 0 ? load_first<F32>(args.factors + channel + v * kLanes, lanes) : F32{};
      return round_to_int(at_most(F32(I32(factors) & (factors > 0)), splat<F32>(1)) * unit);
    };
    const I16 first = pack(multipliers(0), multipliers(1)), second = pack(multipliers(2), multipliers(3));
    const auto scale = [&](I16 steps, I16 multiplier) ARMOPS_LAMBDA {
      return add_saturating(multiply_high(steps << shifts, multiplier), output_zero);
    };
    const int8_t* input = args.input + channel;
    int8_t* output = args.output + channel;
    _Pragma("GCC unroll 2") for (Index left = args.pixels; left > 0; --left) {
      const I8 values = to_packed_order(load_and_advance<I8>(input, args.input_stride, count));
      const I8 result = pack(scale(subtract_widening<0>(values, input_zero), first),
                             scale(subtract_widening<1>(values, input_zero), second));
      store_and_advance(output, args.output_stride, from_packed_order(result), count);
    }
  });
}

}  // namespace
}  // namespace armops
