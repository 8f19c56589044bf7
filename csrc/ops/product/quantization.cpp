#include "ops/product/quantization.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/checks.h"

namespace armops {
namespace {

// A plan that is not kept does this for every channel, so it is vector code too.
using Words = int32_t __attribute__((vector_size(16), may_alias));
using Floats = float __attribute__((vector_size(16), may_alias));

bool any(Words lanes) { return lanes[0] | lanes[1] | lanes[2] | lanes[3]; }

// Splits each ratio into multiplier * 2^(left - right - 31), and returns whether any does not shift right.
bool to_fixed_point(const Words* ratios, Index count, Words* multipliers, Words* left, Words* right) {
  // Past these, any sum but zero saturates the output, or every sum rounds to zero.
  constexpr int kMaxLeft = 16, kMaxRight = 31;
  Words no_right_shift{};
  for (Index i = 0; i < count; ++i) {
    const Words exponent = (ratios[i] >> 23) - 126, vanishes = exponent < -kMaxRight;
    multipliers[i] = ((ratios[i] & 0x7fffff) | 0x800000) << 7 & ~vanishes;
    left[i] = (exponent > kMaxLeft ? Words{} + kMaxLeft : exponent) & (exponent > 0);
    right[i] = -exponent & (exponent < 0) & ~vanishes;
    no_right_shift |= exponent >= 0;
  }
  return any(no_right_shift);
}

// Takes the right shifts into the multipliers, and returns whether any shifts left.
bool fold_right_shifts(Index count, Words* multipliers, const Words* left, Words* right) {
  Words shifts_left{};
  for (Index i = 0; i < count; ++i) {
    const Words shifts = right[i] > 0;
    multipliers[i] = shifts ? ((multipliers[i] >> (right[i] + shifts)) + 1) >> 1 : multipliers[i];
    right[i] = Words{};
    shifts_left |= left[i];
  }
  return any(shifts_left);
}

// Whether its values stay well inside 16 bits, so that a sum which saturates those saturates the output too.
bool residual_fits_16_bits(const Quantization& q) { return q.residual.scale / q.output.scale < 4; }

void encode_residual(const Quantization& q, Requantization& result) {
  constexpr int kOne = 1 << kResidualFractionBits;
  result.residual_multiplier = int16_t(std::lround(result.residual.scale * (kOne << 7)));
  const int zero = (q.residual.zero_point * result.residual_multiplier + 64) >> 7;
  result.residual_offset = int16_t(q.output.zero_point * kOne + kOne / 2 - zero);
}

void check_channel_scales(const Quantization& q, const std::byte* given, const float* ratios,
                          const PanelLayout& layout) {
  for (Index i = 0; i < layout.groups * layout.outputs; ++i) {
    const float scale = given ? reinterpret_cast<const float*>(given)[i * q.channel_scales.stride] : q.weight.scale;
    const float ratio = ratios[i / layout.outputs * layout.group_panels() * kPanel + i % layout.outputs];
    require(scale > 0 && std::isfinite(ratio), "weight_scale is ", scale, " for channel ", i,
            "; it must be positive, and input_scale * weight_scale / output_scale must be finite");
  }
}

}  // namespace

void Quantization::set_table(Integers values, double step) {
  constexpr Index kSegments = ActivationTable::kSegments;
  require(Index(values.size()) == 1 + 2 * kSegments, "table has ", values.size(), " values; it must have ",
          1 + 2 * kSegments);
  table_step = checked_encoding("table", DType::kInt8, step, 0).scale;
  check_range("the table's first segment", values[0], INT8_MIN, INT8_MAX + 1 - kSegments);
  ActivationTable& entries = table.emplace();
  entries.first = int8_t(values[0]);
  for (Index i = 0; i < kSegments; ++i) {
    const Index middle = values[1 + i], rise = values[1 + kSegments + i];
    check_range("a middle in the table", middle, INT16_MIN, INT16_MAX);
    check_range("a rise in the table", rise, INT8_MIN, INT8_MAX);
    entries.middle_lows[i] = int8_t(middle);
    entries.middle_highs[i] = int8_t(middle >> 8);
    entries.rises[i] = int8_t(rise);
  }
}

Int8Sums prepare_sums(const Kernels& kernels, const Encoding& input, const Encoding& weight, const PanelLayout& layout,
                      Index depth, const std::byte* prepared, const Matrix& bias, int32_t* offsets) {
  const DType native = kernels.int8->gemm.operands;
  const uint32_t input_zero = input.zero_point - lowest_8bit(input.type) + lowest_8bit(native);
  const int32_t weight_zero = weight.zero_point - lowest_8bit(weight.type) - 128;
  if (bias.data) {
    // A copy within float32 moves any four bytes unchanged.
    pad_channels(kernels, bias.data, DType::kFloat32, bias.column_stride, layout, reinterpret_cast<std::byte*>(offsets),
                 DType::kFloat32);
  } else {
    std::fill_n(offsets, layout.padded_outputs(), 0);
  }
  using Wrapping = uint32_t __attribute__((vector_size(16), may_alias));
  const uint32_t constant = uint32_t(depth) * uint32_t(weight_zero);
  const std::byte* column_sums = prepared + layout.sums_offset();
  for (Index i = 0, count = layout.padded_outputs(); i < count; i += 4) {
    Wrapping sums;
    std::memcpy(&sums, column_sums + 4 * i, sizeof(sums));
    *reinterpret_cast<Wrapping*>(offsets + i) += (constant - sums) * input_zero;
  }
  return {uint8_t(input.type == native ? 0 : 0x80), weight_zero, offsets};
}

Requantization prepare_requantization(const Kernels& kernels, const Quantization& q, const Operands& operands,
                                      bool has_residual, Clamp clamp, const PanelLayout& layout, std::byte* storage) {
  const Index count = layout.padded_outputs();
  const bool to_float = q.output.type == DType::kFloat32;
  const float output_scale = to_float ? 1 : q.output.scale;
  const bool adds_in_16_bits = has_residual && !to_float && q.rounds_once && residual_fits_16_bits(q);
  // What one unit of a scaled sum stands for.
  const float unit = q.table           ? q.table_step / ActivationTable::kPositions
                     : adds_in_16_bits ? output_scale / (1 << kResidualFractionBits)
                                       : output_scale;
  float* ratios = reinterpret_cast<float*>(storage);
  const std::byte* scales = operands[q.channel_scales.slot];
  if (scales) pad_channels(kernels, scales, DType::kFloat32, q.channel_scales.stride, layout, storage, DType::kFloat32);
  Words valid{};
  for (Index i = 0; i < count / 4; ++i) {
    Floats& ratio = reinterpret_cast<Floats*>(ratios)[i];
    const Floats weight_scale = scales ? ratio : Floats{} + q.weight.scale;
    ratio = q.input.scale * weight_scale / unit;
    valid -= (weight_scale > 0) & (ratio < kInfinity);
  }
  const Index expected = scales ? layout.groups * layout.outputs : count;
  if (valid[0] + valid[1] + valid[2] + valid[3] != expected) check_channel_scales(q, scales, ratios, layout);

  Requantization result{};
  result.scales = ratios;
  result.type = q.output.type;
  result.residual = {q.residual.type, q.residual.scale / output_scale, q.residual.zero_point};
  if (to_float) return result;
  const auto encode = [&](float bound) {
    const float lowest = float(lowest_8bit(q.output.type));
    return int32_t(std::clamp(std::round(bound / output_scale) + float(q.output.zero_point), lowest, lowest + 255));
  };
  result.zero_point = q.output.zero_point;
  result.low = encode(clamp.low);
  result.high = encode(clamp.high);
  if (has_residual && !adds_in_16_bits) return result;
  if (has_residual) encode_residual(q, result);
  result.rounds_once = q.rounds_once;
  result.has_table = q.table.has_value();
  if (q.table) result.table = *q.table;
  const auto array = [&](int i) { return reinterpret_cast<Words*>(ratios + i * count); };
  bool any_shift = to_fixed_point(array(0), count / 4, array(1), array(2), array(3));
  if (q.rounds_once) any_shift = fold_right_shifts(count / 4, array(1), array(2), array(3));
  result.multipliers = reinterpret_cast<const int32_t*>(array(1));
  result.left_shifts = any_shift ? reinterpret_cast<const int32_t*>(array(2)) : nullptr;
  result.right_shifts = reinterpret_cast<const int32_t*>(array(3));
  return result;
}

}  // namespace armops
