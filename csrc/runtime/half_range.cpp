#include "runtime/half_range.h"

#include <algorithm>
#include <string_view>

#include "core/prepared.h"

namespace armops {
namespace {

// The bits of 2^-11, under which torch_armops/_rewrite/precision/weights.py also finds an example too small.
constexpr uint32_t kFaintestFloat32 = (127 - 11) << 23;
constexpr uint16_t kFaintestFloat16 = (15 - 11) << 10;

// Without their signs, floats are in the order of their bits. NaN counts as ordinary, since float32 would not help.
template <class Bits>
Peak peak_of_run(const Bits* values, Index count, Index stride, Bits faintest) {
  constexpr Bits kMagnitude = Bits(~Bits{0}) >> 1;
  constexpr Index kChunk = 32;  // Of a fixed length, which the compiler turns into vectors.
  Bits peak = 0;
  Index i = 0;
  for (; stride == 1 && i + kChunk <= count && peak < faintest; i += kChunk) {
    for (Index j = 0; j < kChunk; ++j) peak = std::max<Bits>(peak, values[i + j] & kMagnitude);
  }
  for (; i < count && peak < faintest; ++i) peak = std::max<Bits>(peak, values[i * stride] & kMagnitude);
  return peak >= faintest ? Peak::kOrdinary : peak ? Peak::kFaint : Peak::kZero;
}

template <class Bits>
Peak peak_of_bits(const std::byte* data, Integers sizes, Integers strides, Bits faintest) {
  const Bits* values = reinterpret_cast<const Bits*>(data);
  if (element_count(sizes) == 0) return Peak::kZero;
  // Most tensors show an ordinary value in their first row.
  Index inner = -1;
  for (Index dim = 0; dim < Index(sizes.size()); ++dim) {
    if (sizes[dim] > 1 && (inner < 0 || strides[dim] < strides[inner])) inner = dim;
  }
  if (inner < 0) return peak_of_run(values, 1, 1, faintest);
  Peak peak = peak_of_run(values, sizes[inner], strides[inner], faintest);
  if (peak == Peak::kOrdinary) return peak;

  Index run = 1;
  Walk runs;
  const Dims order = memory_order(sizes, strides);
  Index outer = order.size();
  for (; outer > 0 && (sizes[order[outer - 1]] == 1 || strides[order[outer - 1]] == run * strides[inner]); --outer)
    run *= sizes[order[outer - 1]];
  for (Index i = 0; i < outer; ++i) runs.add(sizes[order[i]], strides[order[i]]);
  const Index count = element_count(sizes) / run;
  for (Index i = 0; i < count && peak != Peak::kOrdinary; ++i)
    peak = std::max(peak, peak_of_run(values + runs.offset(i), run, strides[inner], faintest));
  return peak;
}

std::atomic<size_t> out_of_range[1024];

// Zero if the call has no prepared weights. Their first values tell them from later ones at the same address.
size_t key_of(std::span<const Tensor> operands) {
  if (operands.size() < 2 || operands[1].type != DType::kUInt8 || operands[1].rank() != 1) return 0;
  const Tensor& prepared = operands[1];
  const std::string_view start(reinterpret_cast<const char*>(prepared.data),
                               lesser(prepared.sizes[0], kHeaderBytes + kCacheLine));
  return std::hash<std::string_view>{}(start) ^ reinterpret_cast<uintptr_t>(prepared.data) / kCacheLine;
}

}  // namespace

bool multiplies_in_half(const Op& op) { return op.summary().arithmetic == DType::kFloat16; }

Kernels without_half(const Kernels& kernels) {
  Kernels single = kernels;
  single.half = nullptr;
  return single;
}

Peak peak_of(const std::byte* data, DType type, Integers sizes, Integers strides) {
  if (type == DType::kFloat32) return peak_of_bits(data, sizes, strides, kFaintestFloat32);
  return type == DType::kFloat16 ? peak_of_bits(data, sizes, strides, kFaintestFloat16) : Peak::kOrdinary;
}

bool run_once_in_range(const Op& op, std::span<const Tensor> operands, std::byte* const* slots, std::byte* output,
                       const Context& context, Launch launch) {
  const uint64_t rounded = op.storage().reads;
  for (const Tensor& operand : operands) {
    if (!(rounded & bit_of(operand.slot))) continue;
    if (is_too_small(peak_of(operand.data, operand.type, operand.sizes, operand.strides), false)) return false;
  }
  FloatFlags flags;
  run_once(op, slots, output, context, launch, &flags);
  return !flags.overflowed() && !is_too_small(peak_of(output, op.type, op.sizes, op.strides), flags.underflowed());
}

void remember_out_of_range(std::span<const Tensor> operands) {
  if (const size_t key = key_of(operands))
    out_of_range[key % std::size(out_of_range)].store(key, std::memory_order_relaxed);
}

bool was_out_of_range(std::span<const Tensor> operands) {
  const size_t key = key_of(operands);
  return key && out_of_range[key % std::size(out_of_range)].load(std::memory_order_relaxed) == key;
}

}  // namespace armops
