// The ways from a group of 32-bit sums to its bytes, in fixed point. docs/accuracy.md has the arithmetic.
// A writer's `bytes` takes the sums, their channels' scales and any residual, and gives the outputs in packed order.
#pragma once

#include "kernels/elementwise/rescale.h"
#include "kernels/int8/contract.h"
#include "kernels/simd/narrow/vector.h"

namespace armops {
namespace {

// Objects of these classes are never const, since GCC would then keep them in memory.
template <bool ShiftsLeft, bool ShiftsRight>
struct GroupScales {
  IntGroup multipliers, left, right;

  // `read(array, v)` gives vector v of the group from one of the arrays.
  template <class Read>
  ARMOPS_INLINE GroupScales(const Requantization& q, Read read) {
    unroll<4>([&](auto v) ARMOPS_LAMBDA {
      multipliers[v] = read(q.multipliers, v);
      if (ShiftsLeft) left[v] = read(q.left_shifts, v);
      if (ShiftsRight) right[v] = read(q.right_shifts, v);
    });
  }

  // After a ReLU, negative results are clamped away, so their ties need no care.
  template <int Half, bool KeepsNegatives = false>
  ARMOPS_INLINE I16 scaled(const IntGroup& sums) const {
    const auto scale = [&](int v) ARMOPS_LAMBDA {
      I32 x = multiply_high(ShiftsLeft ? shift_left_saturating(sums[v], left[v]) : sums[v], multipliers[v]);
      // One less turns a negative tie away from zero.
      if (KeepsNegatives) x += (ShiftsLeft ? x & -right[v] : x) >> 31;
      return ShiftsRight ? shift_rounding(x, right[v]) : x;
    };
    return pack(scale(2 * Half), scale(2 * Half + 1));
  }
};

class ByteClamp {
 public:
  ARMOPS_INLINE explicit ByteClamp(const Requantization& q)
      : low_(splat<I8>(int8_t(q.low + flip_of(q.type)))), high_(splat<I8>(int8_t(q.high + flip_of(q.type)))) {}

  ARMOPS_INLINE I8 operator()(I8 bytes) const {
    bytes = bytes < low_ ? low_ : bytes;
    return bytes > high_ ? high_ : bytes;
  }

 private:
  I8 low_, high_;
};

// Rounds once, into the whole range of int8.
class PlainWriter {
 public:
  using Scales = GroupScales<false, false>;
  static constexpr bool kAddsResidual = false, kIsSigned = true;

  ARMOPS_INLINE explicit PlainWriter(const Requantization& q) : zero_point_(splat<I16>(int16_t(q.zero_point))) {}

  ARMOPS_INLINE I8 bytes(const IntGroup& sums, const Scales& scales, I8) const {
    return pack(add_saturating(scales.scaled<0>(sums), zero_point_),
                add_saturating(scales.scaled<1>(sums), zero_point_));
  }

 private:
  I16 zero_point_;
};

// Any shifts, clamp and type.
template <bool ShiftsLeft, bool KeepsNegatives>
class ShiftingWriter {
 public:
  using Scales = GroupScales<ShiftsLeft, true>;
  static constexpr bool kAddsResidual = false, kIsSigned = false;

  ARMOPS_INLINE explicit ShiftingWriter(const Requantization& q)
      : zero_point_(splat<I16>(int16_t(q.zero_point + flip_of(q.type)))),
        clamp_(q),
        flip_(splat<I8>(flip_of(q.type))) {}

  ARMOPS_INLINE I8 bytes(const IntGroup& sums, const Scales& scales, I8) const {
    const I16 first = add_saturating(scales.template scaled<0, KeepsNegatives>(sums), zero_point_);
    return clamp_(pack(first, add_saturating(scales.template scaled<1, KeepsNegatives>(sums), zero_point_))) ^ flip_;
  }

 private:
  I16 zero_point_;
  ByteClamp clamp_;
  I8 flip_;
};

template <bool ShiftsLeft>
class ResidualWriter {
 public:
  using Scales = GroupScales<ShiftsLeft, false>;
  static constexpr bool kAddsResidual = true, kIsSigned = true;

  ARMOPS_INLINE explicit ResidualWriter(const Requantization& q)
      : multiplier_(splat<I16>(q.residual_multiplier)), offset_(splat<I16>(q.residual_offset)), clamp_(q) {}

  ARMOPS_INLINE I8 bytes(const IntGroup& sums, const Scales& scales, I8 residual) const {
    const auto total = [&](I16 product, I8 shifted) ARMOPS_LAMBDA {
      return add_saturating(product, multiply_high(I16(shifted), multiplier_) + offset_);
    };
    return clamp_(
        pack_shifted<kResidualFractionBits>(total(scales.template scaled<0>(sums), unpack<0>(I8{}, residual)),
                                            total(scales.template scaled<1>(sums), unpack<1>(I8{}, residual))));
  }

 private:
  I16 multiplier_, offset_;
  ByteClamp clamp_;
};

template <bool ShiftsLeft>
class TableWriter {
 public:
  using Scales = GroupScales<ShiftsLeft, false>;
  static constexpr bool kAddsResidual = false, kIsSigned = true;

  ARMOPS_INLINE explicit TableWriter(const Requantization& q)
      : first_(splat<I8>(q.table.first)),
        last_(splat<I8>(int8_t(q.table.first + ActivationTable::kSegments - 1))),
        table_(&q.table) {}

  ARMOPS_INLINE I8 bytes(const IntGroup& sums, const Scales& scales, I8) const {
    const I16 first = scales.template scaled<0>(sums), second = scales.template scaled<1>(sums);
    I8 places = high_bytes(first, second);
    places = places < first_ ? first_ : places;
    places = (places > last_ ? last_ : places) - first_;
    const I8 lows = look_up(table_->middle_lows, places), highs = look_up(table_->middle_highs, places);
    return interpolate(I16(unpack<0>(lows, highs)), I16(unpack<1>(lows, highs)), look_up(table_->rises, places), first,
                       second);
  }

 private:
  I8 first_, last_;
  const ActivationTable* table_;
};

// Calls visit.template operator()<Writer>() with the cheapest writer that serves.
template <class Visit>
ARMOPS_INLINE void with_writer(const Requantization& q, bool has_residual, Visit visit) {
  if (q.has_table && q.left_shifts) return visit.template operator()<TableWriter<true>>();
  if (q.has_table) return visit.template operator()<TableWriter<false>>();
  if (has_residual && q.left_shifts) return visit.template operator()<ResidualWriter<true>>();
  if (has_residual) return visit.template operator()<ResidualWriter<false>>();
  if (q.left_shifts) return visit.template operator()<ShiftingWriter<true, true>>();
  if (q.rounds_once && q.high - q.low == 255) return visit.template operator()<PlainWriter>();
  if (!q.rounds_once && q.low < q.zero_point) return visit.template operator()<ShiftingWriter<false, true>>();
  visit.template operator()<ShiftingWriter<false, false>>();
}

// Writes rows of outputs, one after another, for up to a group of adjacent columns.
template <class Writer>
class RowWriter {
 public:
  ARMOPS_INLINE RowWriter(const Requantization& q, const Int8Target& target, Index row, Index column, Index count)
      : scales_(q, [&](const int32_t* array, int v)
                       ARMOPS_LAMBDA { return load<I32>(array + target.first_channel + column + place_of(v, count)); }),
        output_(static_cast<int8_t*>(target.output) + row * target.output_stride + column),
        residual_(Writer::kAddsResidual
                      ? static_cast<const int8_t*>(target.residual) + row * target.residual_stride + column
                      : nullptr),
        output_stride_(target.output_stride),
        residual_stride_(target.residual_stride),
        count_(count) {}

  // Vectors past the last column repeat earlier ones, so that a half group costs half.
  ARMOPS_INLINE static Index place_of(int v, Index count) {
    return (count > v * kLanes ? v : count > v % 2 * kLanes ? v % 2 : 0) * kLanes;
  }

  ARMOPS_INLINE void write(const Writer& writer, const IntGroup& sums) {
    I8 residual{};
    if (Writer::kAddsResidual) residual = to_packed_order(load_and_advance<I8>(residual_, residual_stride_, count_));
    store_and_advance(output_, output_stride_, from_packed_order(writer.bytes(sums, scales_, residual)), count_);
  }

 private:
  typename Writer::Scales scales_;
  int8_t* output_;
  const int8_t* residual_;
  Index output_stride_, residual_stride_, count_;
};

}  // namespace
}  // namespace armops
