// Notices when half-precision work meets numbers that float16 cannot hold, so that it can be done again in float32.
#pragma once

#include "ops/op.h"

namespace armops {

bool multiplies_in_half(const Op& op);
// The same instruction set. Its ops widen float16 weights, and keep float32 values so.
Kernels without_half(const Kernels& kernels);

// The largest magnitude in a tensor, as far as it matters. Faint values are so near to float16's subnormal numbers
// that they lose digits.
enum class Peak : uint8_t { kZero, kFaint, kOrdinary };

// Stops at the first ordinary value, so it costs almost nothing unless there is none.
Peak peak_of(const std::byte* data, DType type, Integers sizes, Integers strides);

// Zeros are exact, unless they are what an underflow has left.
inline bool is_too_small(Peak peak, bool underflowed) {
  return peak == Peak::kFaint || (peak == Peak::kZero && underflowed);
}

// As run_once, for an op that multiplies in half precision. Returns whether its numbers were all in range.
bool run_once_in_range(const Op& op, std::span<const Tensor> operands, std::byte* const* slots, std::byte* output,
                       const Context& context, Launch launch);

// An operator that is called by itself keeps nothing, so its prepared weights stand for it. The last few hundred that
// left the range are remembered. A mistake costs only speed.
void remember_out_of_range(std::span<const Tensor> operands);
bool was_out_of_range(std::span<const Tensor> operands);

}  // namespace armops
