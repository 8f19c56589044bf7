#include "ops/reduce/kernels.h"

#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/elementwise/copy.h"
#include "kernels/elementwise/rows.h"

namespace armops {
namespace {

struct Sum {
  static constexpr float kStart = 0;
  ARMOPS_INLINE static F32 join(F32 a, F32 b) { return a + b; }
};

template <bool IsMaximum>
struct Extreme {
  static constexpr float kStart = IsMaximum ? -kInfinity : kInfinity;
  ARMOPS_INLINE static F32 join(F32 a, F32 b) { return IsMaximum ? maximum(a, b) : -maximum(-a, -b); }
};

template <class Kind, class Format, int Vectors>
ARMOPS_INLINE void strip_down(const ReduceArgs& a, Index column, Index lanes) {
  F32 totals[Vectors];
  ARMOPS_UNROLL for (F32& total : totals) total = splat<F32>(Kind::kStart);
  const auto* from = static_cast<const typename Format::Element*>(a.from) + column;
  Index row = 0;
  if constexpr (Vectors == 1) {
    // Rows are joined in fours first, or each would wait for the one before.
    const auto read = [&](Index i) ARMOPS_LAMBDA { return Format::read(from + i * a.stride, lanes); };
    for (; row + 4 <= a.rows; row += 4, from += 4 * a.stride)
      totals[0] = Kind::join(totals[0], Kind::join(Kind::join(read(0), read(1)), Kind::join(read(2), read(3))));
  }
  for (; row < a.rows; ++row, from += a.stride) {
    ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) totals[v] =
        Kind::join(totals[v], Format::read(from + v * kLanes, lanes));
  }
  if (a.divisor != 1) {
    ARMOPS_UNROLL for (F32& total : totals) total /= a.divisor;
  }
  ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) store_first(a.to + column + v * kLanes, totals[v], lanes);
}

template <class Kind, class Format = Unconverted<F32>>
void down_by(const ReduceArgs& shared) {
  const ReduceArgs a = shared;
  Index i = 0;
  for (; i + 8 * kLanes <= a.columns; i += 8 * kLanes) strip_down<Kind, Format, 8>(a, i, kLanes);
  for (; i + 4 * kLanes <= a.columns; i += 4 * kLanes) strip_down<Kind, Format, 4>(a, i, kLanes);
  for (; i + 2 * kLanes <= a.columns; i += 2 * kLanes) strip_down<Kind, Format, 2>(a, i, kLanes);
  for (; i < a.columns; i += kLanes) strip_down<Kind, Format, 1>(a, i, a.columns - i);
}

template <class Kind>
void across_by(const ReduceArgs& shared) {
  const ReduceArgs a = shared;
  const F32 start = splat<F32>(Kind::kStart);
  const Index rest = a.columns % kLanes;
  I32 is_in_rest;
  for (int i = 0; i < kLanes; ++i) is_in_rest[i] = -(i < rest);
  const auto total_of = [&](Index row) ARMOPS_LAMBDA {
    const float* from = static_cast<const float*>(a.from) + row * a.stride;
    F32 totals[] = {start, start, start, start};
    Index i = 0;
    for (; i + 4 * kLanes <= a.columns; i += 4 * kLanes) {
      ARMOPS_UNROLL for (int v = 0; v < 4; ++v) totals[v] = Kind::join(totals[v], load<F32>(from + i + v * kLanes));
    }
    for (; i + kLanes <= a.columns; i += kLanes) totals[0] = Kind::join(totals[0], load<F32>(from + i));
    if (rest) totals[1] = Kind::join(totals[1], is_in_rest ? load_first<F32>(from + i, rest) : start);
    return Kind::join(Kind::join(totals[0], totals[1]), Kind::join(totals[2], totals[3]));
  };
  for (Index first = 0; first < a.rows; first += kRowGroup) {
    const Index count = lesser(kRowGroup, a.rows - first);
    F32 totals[kRowGroup];
    ARMOPS_UNROLL for (int r = 0; r < kRowGroup; ++r) totals[r] = r < count ? total_of(first + r) : start;
    const F32 results = reduce_rows(totals, [](F32 x, F32 y) ARMOPS_LAMBDA { return Kind::join(x, y); }) / a.divisor;
    ARMOPS_UNROLL for (int r = 0; r < kRowGroup; ++r) {
      if (r < count) a.to[(first + r) * a.to_stride] = results[lane_of(r)];
    }
  }
}

template <class Body>
ARMOPS_INLINE void with_kind(Reduction reduction, Body body) {
  if (reduction == Reduction::kMaximum) return body(Extreme<true>{});
  reduction == Reduction::kMinimum ? body(Extreme<false>{}) : body(Sum{});
}

void down(const ReduceArgs& args) {
  if (args.type == DType::kFloat16) return down_by<Sum, Float16>(args);
  if (args.type == DType::kBFloat16) return down_by<Sum, BFloat16>(args);
  with_kind(args.reduction, [&]<class Kind>(Kind) { down_by<Kind>(args); });
}

void across(const ReduceArgs& args) {
  with_kind(args.reduction, [&]<class Kind>(Kind) { across_by<Kind>(args); });
}

}  // namespace

ARMOPS_EXPORT(ReduceKernels, (ReduceKernels{down, across}))

}  // namespace armops
