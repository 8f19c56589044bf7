// From the 32-bit sums of 8-bit layers to their outputs. docs/accuracy.md has the arithmetic.
#pragma once

#include "kernels/elementwise/rescale.h"
#include "kernels/int8/contract.h"

namespace armops {
namespace {

template <class V>
ARMOPS_INLINE void load_panel(const void* address, V (&values)[kPanelVectors]) {
  unroll<kPanelVectors>([&](auto v) ARMOPS_LAMBDA { values[v] = load<V>(static_cast<const V*>(address) + v); });
}

// Objects of this and of FixedPoint are never const, since GCC would then keep them in memory.
class ByteWriter {
 public:
  ARMOPS_INLINE explicit ByteWriter(const Requantization& q)
      : flip_(splat<Bytes>(flip_of(q.type))),
        low_(splat<Bytes>(int8_t(q.low + flip_of(q.type)))),
        high_(splat<Bytes>(int8_t(q.high + flip_of(q.type)))),
        zero_point_(q.zero_point + flip_of(q.type)) {}

  ARMOPS_INLINE void write(int8_t*& address, Index to_next, const IntPanel& steps, Index count) const {
    Bytes bytes = saturate(steps, zero_point_);
    bytes = bytes < low_ ? low_ : bytes;
    bytes = bytes > high_ ? high_ : bytes;
    store_and_advance(address, to_next, bytes ^ flip_, count);
  }

 private:
  Bytes flip_, low_, high_;
  int32_t zero_point_;
};

// Calls panel(first column, columns), with a constant for a whole panel.
template <class Panel>
ARMOPS_INLINE void for_each_panel(Index columns, Panel panel) {
  Index column = 0;
  for (; column + kPanel <= columns; column += kPanel) panel(column, kPanel);
  if (column < columns) panel(column, columns - column);
}

// One panel's fixed-point scales. Most only shift right. After a ReLU, negative results are clamped away, so their ties
// need no care.
template <bool AnyShift, bool KeepsNegatives>
class FixedPoint {
 public:
  ARMOPS_INLINE FixedPoint(const Requantization& q, Index channel) {
    load_panel(q.multipliers + channel, multipliers_);
    load_panel(q.right_shifts + channel, right_);
    if (AnyShift) load_panel(q.left_shifts + channel, left_);
  }

  ARMOPS_INLINE void scale(IntPanel& sums) const {
    unroll<kPanelVectors>([&](auto v) ARMOPS_LAMBDA {
      I32 x = sums[v];
      if (AnyShift) {
        const I32 limit = splat<I32>(INT32_MAX) >> left_[v];
        x = (x > limit ? limit : x < ~limit ? ~limit : x) << left_[v];
      }
      x = multiply_high(x, multipliers_[v]);
      // One less turns a negative tie away from zero.
      if (KeepsNegatives) x += (AnyShift ? x & -right_[v] : x) >> 31;
      sums[v] = shift_rounding(x, right_[v]);
    });
  }

 private:
  IntPanel multipliers_, left_ = {}, right_;
};

template <class Scales>
void requantize_fixed(const Requantization& q, const RequantizeArgs& shared) {
  const RequantizeArgs args = shared;
  ByteWriter writer(q);
  for_each_panel(args.columns, [&](Index column, Index count) ARMOPS_LAMBDA {
    Scales scales(q, args.first_channel + column);
    const int32_t* sums = args.sums + column;
    int8_t* output = static_cast<int8_t*>(args.output) + column;
    for (Index row = args.rows; row > 0; --row, sums += args.sums_stride) {
      IntPanel steps;
      load_panel(sums, steps);
      scales.scale(steps);
      writer.write(output, args.output_stride, steps, count);
    }
  });
}

inline void requantize_with_residual(const Requantization& q, const RequantizeArgs& shared) {
  const RequantizeArgs args = shared;
  const Encoding encoding = q.residual;
  ByteWriter writer(q);
  for_each_panel(args.columns, [&](Index column, Index count) ARMOPS_LAMBDA {
    FloatPanel scales, residual;
    IntPanel steps;
    load_panel(q.scales + args.first_channel + column, scales);
    int8_t* output = static_cast<int8_t*>(args.output) + column;
    for (Index row = 0, place = column; row < args.rows; ++row, place += args.residual_stride) {
      load_panel(args.sums + row * args.sums_stride + column, steps);
      decode_bytes(static_cast<const int8_t*>(args.residual) + place, count, encoding, residual);
      unroll<kPanelVectors>([&](auto v) ARMOPS_LAMBDA {
        const F32 value = to_float(steps[v]) * scales[v] + residual[v];
        steps[v] = round_to_int(at_most(at_least(value, splat<F32>(-512)), splat<F32>(512)));
      });
      writer.write(output, args.output_stride, steps, count);
    }
  });
}

inline void dequantize(const Requantization& q, const RequantizeArgs& shared) {
  const RequantizeArgs args = shared;
  const Encoding encoding = q.residual;
  for_each_panel(args.columns, [&](Index column, Index count) ARMOPS_LAMBDA {
    FloatPanel scales, bias = {}, residual = {}, values;
    IntPanel sums;
    load_panel(q.scales + args.first_channel + column, scales);
    if (q.bias) load_panel(q.bias + args.first_channel + column, bias);
    for (Index row = 0, place = column; row < args.rows; ++row, place += args.output_stride) {
      const float row_scale = args.row_scales ? args.row_scales[row] : 1;
      load_panel(args.sums + row * args.sums_stride + column, sums);
      if (args.residual) decode(args.residual, row * args.residual_stride + column, count, encoding, residual);
      ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        values[v] = to_float(sums[v]) * scales[v] * row_scale + bias[v] + residual[v];
      }
      store_panel(static_cast<float*>(args.output) + place, values, count);
    }
  });
}

inline void requantize(const Requantization& q, const RequantizeArgs& args) {
  if (q.type == DType::kFloat32) return dequantize(q, args);
  if (args.residual) return requantize_with_residual(q, args);
  if (q.left_shifts) return requantize_fixed<FixedPoint<true, true>>(q, args);
  if (q.low < q.zero_point) return requantize_fixed<FixedPoint<false, true>>(q, args);
  requantize_fixed<FixedPoint<false, false>>(q, args);
}

}  // namespace
}  // namespace armops
