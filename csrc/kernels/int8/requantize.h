// From a block of 32-bit sums in memory to its outputs. docs/accuracy.md has the arithmetic.
#pragma once

#include "kernels/int8/writers.h"

namespace armops {
namespace {

template <class V>
ARMOPS_INLINE void load_panel(const void* address, V (&values)[kPanelVectors]) {
  unroll<kPanelVectors>([&](auto v) ARMOPS_LAMBDA { values[v] = load<V>(static_cast<const V*>(address) + v); });
}

// Calls visit(first column, columns), with a constant for all of the width.
template <Index Width, class Visit>
ARMOPS_INLINE void for_each_part(Index columns, Visit visit) {
  Index column = 0;
  for (; column + Width <= columns; column += Width) visit(column, Width);
  if (column < columns) visit(column, columns - column);
}

template <class Writer>
void requantize_fixed(const Requantization& q, const Int8Block block, const Int8Target target) {
  Writer writer(q);
  for_each_part<kGroup>(block.columns, [&](Index column, Index count) ARMOPS_LAMBDA {
    RowWriter<Writer> rows(q, target, 0, column, count);
    const int32_t* row = block.sums + column;
    for (Index left = block.rows; left > 0; --left, row += block.stride) {
      IntGroup sums;
      unroll<4>([&](auto v) ARMOPS_LAMBDA { sums[v] = load<I32>(row + rows.place_of(v, count)); });
      rows.write(writer, sums);
    }
  });
}

inline void requantize_with_residual(const Requantization& q, const Int8Block block, const Int8Target target) {
  const Encoding encoding = q.residual;
  const int8_t flip = flip_of(q.type);
  const int32_t zero_point = q.zero_point + flip;
  const F32 low = splat<F32>(float(q.low - q.zero_point)), high = splat<F32>(float(q.high - q.zero_point));
  for_each_part<kPanel>(block.columns, [&](Index column, Index count) ARMOPS_LAMBDA {
    FloatPanel scales, residual;
    IntPanel steps;
    load_panel(q.scales + target.first_channel + column, scales);
    int8_t* output = static_cast<int8_t*>(target.output) + column;
    for (Index row = 0, place = column; row < block.rows; ++row, place += target.residual_stride) {
      load_panel(block.sums + row * block.stride + column, steps);
      decode_bytes(static_cast<const int8_t*>(target.residual) + place, count, encoding, residual);
      unroll<kPanelVectors>([&](auto v) ARMOPS_LAMBDA {
        const F32 value = to_float(steps[v]) * scales[v] + residual[v];
        steps[v] = round_to_int(at_most(at_least(value, low), high));
      });
      store_and_advance(output, target.output_stride, saturate(steps, zero_point) ^ flip, count);
    }
  });
}

inline void dequantize(const Requantization& q, const Int8Block block, const Int8Target target) {
  const Encoding encoding = q.residual;
  for_each_part<kPanel>(block.columns, [&](Index column, Index count) ARMOPS_LAMBDA {
    FloatPanel scales, bias = {}, residual = {}, values;
    IntPanel sums;
    load_panel(q.scales + target.first_channel + column, scales);
    if (q.bias) load_panel(q.bias + target.first_channel + column, bias);
    for (Index row = 0, place = column; row < block.rows; ++row, place += target.output_stride) {
      const float row_scale = target.row_scales ? target.row_scales[row] : 1;
      load_panel(block.sums + row * block.stride + column, sums);
      if (target.residual) decode(target.residual, row * target.residual_stride + column, count, encoding, residual);
      ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        values[v] = to_float(sums[v]) * scales[v] * row_scale + bias[v] + residual[v];
      }
      store_panel(static_cast<float*>(target.output) + place, values, count);
    }
  });
}

inline void requantize(const Requantization& q, const Int8Block& block, const Int8Target& target) {
  if (q.type == DType::kFloat32) return dequantize(q, block, target);
  if (!q.multipliers) return requantize_with_residual(q, block, target);
  with_writer(q, target.residual, [&]<class Writer>() { requantize_fixed<Writer>(q, block, target); });
}

}  // namespace
}  // namespace armops
