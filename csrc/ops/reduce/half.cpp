// Widening takes NEON four times as long as adding, so this first adds each few rows in half precision.
#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "ops/reduce/kernels.h"

namespace armops {
namespace {

constexpr int kJoinedRows = 4, kWidth = kLanesOf<F16>;

template <int Vectors>
ARMOPS_INLINE void strip_down(const ReduceArgs& a, Index column, Index lanes) {
  F32 totals[Vectors][2] = {};
  const float16_t* from = static_cast<const float16_t*>(a.from) + column;
  const auto add_rows = [&]<int Rows>() ARMOPS_LAMBDA {
    const F16 share = splat<F16>(float16_t(1.f / kJoinedRows));  // No sum of these overflows.
    F16 sums[Vectors];
    ARMOPS_UNROLL for (int row = 0; row < Rows; ++row, advance(from, a.stride)) {
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
        const F16 values = load_first<F16>(from + v * kWidth, lanes);
        sums[v] = row ? multiply_add(values, share, sums[v]) : values * share;
      }
    }
    ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
      totals[v][0] += F32(vcvt_f32_f16(vget_low_f16(sums[v])));
      totals[v][1] += F32(vcvt_high_f32_f16(sums[v]));
    }
  };
  Index rows = a.rows;
  for (; rows >= kJoinedRows; rows -= kJoinedRows) add_rows.template operator()<kJoinedRows>();
  for (; rows > 0; --rows) add_rows.template operator()<1>();
  ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) ARMOPS_UNROLL for (int half = 0; half < 2; ++half) {
    const F32 total = totals[v][half] * float(kJoinedRows);
    store_first(a.to + column + v * kWidth + half * kLanes, a.divisor == 1 ? total : total / a.divisor,
                greater(0, lanes - half * kLanes));
  }
}

void sum_down(const ReduceArgs& shared) {
  const ReduceArgs a = shared;
  Index i = 0;
  for (; i + 4 * kWidth <= a.columns; i += 4 * kWidth) strip_down<4>(a, i, kWidth);
  for (; i + kWidth <= a.columns; i += kWidth) strip_down<1>(a, i, kWidth);
  if (i < a.columns) strip_down<1>(a, i, (a.columns - i) & (kWidth - 1));
}

}  // namespace

ARMOPS_EXPORT(HalfSums, HalfSums{sum_down})

}  // namespace armops
