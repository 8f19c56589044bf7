#include "ops/softmax/kernels.h"

#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "ops/softmax/weights.h"

namespace armops {
namespace {

// Weights go on until the probability rounds to zero, so that its logarithm is finite wherever torch's is.
constexpr float kWeightScale = 0x1p32f;
ARMOPS_INLINE F32 weight_of(F32 x) { return lifted_exponential<32, 151>(x); }

// Of sums of weights, which are from 1 up but for their scale. Through log(m) = 2 atanh((m - 1) / (m + 1)).
ARMOPS_INLINE F32 logarithm(F32 total) {
  const F32 x = total * (1 / kWeightScale);
  constexpr int32_t kRootHalf = 0x3f3504f3;
  const I32 exponent = subtract(I32(x), splat<I32>(kRootHalf)) >> 23;
  const F32 m = F32(U32(x) - (U32(exponent) << 23)), s = (m - 1) / (m + 1), z = s * s;
  const F32 series = 2 + z * (2 / 3.f + z * (2 / 5.f + z * (2 / 7.f + z * (2 / 9.f))));
  return x > 0 ? multiply_add(to_float(exponent), splat<F32>(0.693147181f), s * series)
               : splat<F32>(__builtin_nanf(""));
}

// What the last pass multiplies by, or for a logarithm subtracts.
ARMOPS_INLINE F32 normalizer(F32 total, SoftmaxMode mode) {
  if (mode == SoftmaxMode::kLog) return logarithm(total);
  const F32 reciprocal = kWeightScale / total;
  return mode == SoftmaxMode::kSafe ? (total == 0 ? total : reciprocal) : reciprocal;
}

// Several softmaxes side by side. `Lines` says where they lie, and how the lanes of each come together.
template <int Count, class Lines>
ARMOPS_INLINE void softmax(const float* input, float* output, SoftmaxMode mode, const Lines lines) {
  const bool is_log = mode == SoftmaxMode::kLog;
  F32 shifts[Count], totals[Count] = {};
  ARMOPS_UNROLL for (F32& peak : shifts) peak = splat<F32>(-kInfinity);
  lines.visit({0, lines.length}, [&](int line, Index from, Index, Index lanes) ARMOPS_LAMBDA {
    shifts[line] = at_least(shifts[line], keep_first(read_values(input + from, lanes), lanes, -kInfinity));
  });
  lines.combine(shifts, [](F32 a, F32 b) ARMOPS_LAMBDA { return at_least(a, b); }, shift_for);
  for_each_part(lines.length, Lines::kPart, [&](Range part) ARMOPS_LAMBDA {
    F32 sums[Count] = {};
    lines.visit(part, [&](int line, Index from, Index to, Index lanes) ARMOPS_LAMBDA {
      const F32 weight = weight_of(keep_first(read_values(input + from, lanes) - shifts[line], lanes, -kInfinity));
      sums[line] += weight;
      if (!is_log) write_values(output + to, weight, lanes);
    });
    ARMOPS_UNROLL for (int line = 0; line < Count; ++line) totals[line] += sums[line];
  });
  lines.combine(
      totals, [](F32 a, F32 b) ARMOPS_LAMBDA { return a + b; },
      [=](F32 total) ARMOPS_LAMBDA { return normalizer(total, mode); });
  lines.visit({0, lines.length}, [&](int line, Index from, Index to, Index lanes) ARMOPS_LAMBDA {
    // The weight is rounded by itself, as in torch, since that decides which of the smallest become zero.
    const F32 result = is_log ? read_values(input + from, lanes) - shifts[line] - totals[line]
                              : read_values(output + to, lanes) * (1 / kWeightScale) * totals[line];
    write_values(output + to, result, lanes);
  });
}

template <int Count>
struct RowLines {
  static constexpr Index kPart = kSumTerms * kLanes;
  Index length, input_stride, output_stride;

  template <class Body>
  ARMOPS_INLINE void visit(Range part, Body body) const {
    for_each_vector(part, [&](Index i, Index lanes) ARMOPS_LAMBDA {
      ARMOPS_UNROLL for (int r = 0; r < Count; ++r) body(r, r * input_stride + i, r * output_stride + i, lanes);
    });
  }
  template <class Combine, class Map>
  ARMOPS_INLINE void combine(F32 (&values)[Count], Combine pair, Map map) const {
    const F32 all = map(reduce_rows(values, pair));
    ARMOPS_UNROLL for (int r = 0; r < Count; ++r) values[r] = spread_row(all, r);
  }
};

// Each lane is a softmax of its own.
template <int Count>
struct ColumnLines {
  static constexpr Index kPart = kSumTerms;
  Index length, input_stride, output_stride, lanes;

  template <class Body>
  ARMOPS_INLINE void visit(Range part, Body body) const {
    for (Index row = part.begin; row < part.end; ++row) {
      ARMOPS_UNROLL for (int v = 0; v < Count; ++v)
          body(v, row * input_stride + v * kLanes, row * output_stride + v * kLanes, lanes);
    }
  }
  template <class Combine, class Map>
  ARMOPS_INLINE void combine(F32 (&values)[Count], Combine, Map map) const {
    ARMOPS_UNROLL for (F32& value : values) value = map(value);
  }
};

void along_rows(const SoftmaxArgs& args) {
  for_each_row_group(args.rows, [&](Index row, auto rows) ARMOPS_LAMBDA {
    softmax<rows>(args.input + row * args.input_stride, args.output + row * args.output_stride, args.mode,
                  RowLines<rows>{args.columns, args.input_stride, args.output_stride});
  });
}

void down_columns(const SoftmaxArgs& args) {
  constexpr int kVectors = 4;
  Index i = 0;
  for (; i + kVectors * kLanes <= args.columns; i += kVectors * kLanes) {
    softmax<kVectors>(args.input + i, args.output + i, args.mode,
                      ColumnLines<kVectors>{args.rows, args.input_stride, args.output_stride, kLanes});
  }
  for (; i < args.columns; i += kLanes) {
    softmax<1>(args.input + i, args.output + i, args.mode,
               ColumnLines<1>{args.rows, args.input_stride, args.output_stride, args.columns - i});
  }
}

}  // namespace

ARMOPS_EXPORT(SoftmaxKernels, (SoftmaxKernels{along_rows, down_columns}))

}  // namespace armops
