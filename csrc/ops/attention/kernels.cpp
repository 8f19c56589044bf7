#include "ops/attention/kernels.h"

#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "ops/softmax/weights.h"

namespace armops {
namespace {

// Weights end at e^-88, and are large enough that their products with the values are seldom subnormal.
ARMOPS_INLINE F32 weight_of(F32 x) { return lifted_exponential<kWeightBits, 127>(x); }
constexpr float kWeightScale = 1 << kWeightBits;

// Calls score(products of a panel, its first key, its visible keys), and returns the peak in each lane.
template <class Score>
ARMOPS_INLINE F32 score_panels(float* products, Index keys, Index visible, Score score) {
  F32 peaks[kPanelVectors];
  ARMOPS_UNROLL for (F32& peak : peaks) peak = splat<F32>(-kInfinity);
  const auto panel = [&](Index first, Index count) ARMOPS_LAMBDA {
    F32 scores[kPanelVectors];
    ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) scores[v] = load<F32>(products + first + v * kLanes);
    score(scores, first, count);
    ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      scores[v] = keep_first(scores[v], count - v * kLanes, -kInfinity);
      peaks[v] = at_least(peaks[v], scores[v]);
      store(products + first + v * kLanes, scores[v]);
    }
  };
  Index i = 0;
  for (; i + kPanel <= visible; i += kPanel) panel(i, kPanel);
  if (i < visible) panel(i, visible - i), i += kPanel;
  for (; i < keys; i += kLanes) store(products + i, splat<F32>(-kInfinity));
  ARMOPS_UNROLL for (int v = 1; v < kPanelVectors; ++v) peaks[0] = at_least(peaks[0], peaks[v]);
  return peaks[0];
}

ARMOPS_INLINE F32 score_row(const WeighArgs& args, float* products, const ScoreRow row) {
  const F32 scale = splat<F32>(args.scale);
  using Panel = F32[kPanelVectors];
  if (!row.mask) {
    return score_panels(products, args.keys, row.visible, [&](Panel& scores, Index, Index) ARMOPS_LAMBDA {
      ARMOPS_UNROLL for (F32& score : scores) score *= scale;
    });
  }
  if (!args.mask_is_bool) {
    return score_panels(products, args.keys, row.visible, [&](Panel& scores, Index first, Index count) ARMOPS_LAMBDA {
      const float* mask = static_cast<const float*>(row.mask) + first;
      ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        if (count > v * kLanes)
          scores[v] = multiply_add(scores[v], scale, read_values(mask + v * kLanes, count - v * kLanes));
      }
    });
  }
  const F32 fill = splat<F32>(args.fill);
  const Bytes flip = splat<Bytes>(args.true_hides ? 0 : -1);
  return score_panels(products, args.keys, row.visible, [&](Panel& scores, Index first, Index count) ARMOPS_LAMBDA {
    I32 hidden[kPanelVectors];
    widen(Bytes(load_first<Bytes>(static_cast<const char*>(row.mask) + first, count) != 0) ^ flip, hidden);
    ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) scores[v] = hidden[v] < 0 ? fill : scores[v] * scale;
  });
}

void pack_values(const float* values, Index stride, Index rows, Index columns, float* panels) {
  const Index whole = round_down(columns, kPanel);
  for (Index row = 0; row < rows; ++row, values += stride, panels += kPanel) {
    float* to = panels;
    for (Index i = 0; i < whole; i += kPanel, to += rows * kPanel) {
      ARMOPS_UNROLL for (int v = 0; v < kPanel; v += kLanes) store(to + v, read_values(values + i + v, kLanes));
    }
    for (Index v = 0, rest = columns - whole; rest && v < kPanel; v += kLanes)
      store(to + v, v < rest ? read_values(values + whole + v, rest - v) : F32{});
  }
}

bool write_rows(const float* sums, const RunningSoftmax* softmaxes, Index rows, Index columns, bool zeroes,
                float* const* outputs) {
  F32 poison{};
  for_each_row_group(rows, [&](Index row, auto count) ARMOPS_LAMBDA {
    constexpr int kRows = count;
    F32 factors[kRows];
    float* to[kRows];
    ARMOPS_UNROLL for (int r = 0; r < kRows; ++r) {
      const float total = softmaxes[row + r].total;
      factors[r] = splat<F32>(total == 0 && zeroes ? 0 : 1 / total);
      to[r] = outputs[row + r];
    }
    for_each_vector({0, columns}, [&](Index i, Index lanes) ARMOPS_LAMBDA {
      F32 zeros{};  // A product with zero is NaN for a sum that is not finite.
      ARMOPS_UNROLL for (int r = 0; r < kRows; ++r) {
        const F32 sum = load_first<F32>(sums + (row + r) * columns + i, lanes);
        zeros *= sum;
        write_values(to[r] + i, sum * factors[r], lanes);
      }
      poison += zeros;
    });
  });
  return sum_lanes(poison) == 0;
}

template <int Rows, bool Halves>
ARMOPS_INLINE void weigh_rows(const WeighArgs& args, Index row) {
  const Index stride = args.stride, keys = args.keys;
  float* products = args.products + row * stride;
  [[maybe_unused]] uint16_t* halves = Halves ? args.halves + row * stride : nullptr;
  RunningSoftmax* softmaxes = args.softmaxes + row;
  F32 lane_peaks[Rows];
  _Pragma("GCC unroll 1") for (int r = 0; r < Rows; ++r) {
    lane_peaks[r] = score_row(args, products + r * stride, args.score_rows[row + r]);
  }
  F32 peaks = peak_of_rows(lane_peaks), earlier = splat<F32>(-kInfinity);
  if (args.sums) {
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) earlier[lane_of(r)] = softmaxes[r].peak;
    peaks = at_least(peaks, earlier);
  }
  const F32 all_shifts = shift_for(peaks);
  F32 shifts[Rows], sums[Rows] = {};
  ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) shifts[r] = spread_row(all_shifts, r);
  for (Index i = 0; i < keys; i += kLanes) {
    F32 weights[Rows];
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) weights[r] =
        weight_of(load<F32>(products + r * stride + i) - shifts[r]);
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
      if constexpr (Halves) {
        weights[r] *= 1 / (16 * kWeightScale);
        store(halves + r * stride + i, to_half(weights[r]));
      } else {
        store(products + r * stride + i, weights[r]);
      }
      sums[r] += weights[r];
    }
  }
  const F32 totals = sum_rows(sums);
  if (!args.sums) {
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) softmaxes[r] = {peaks[lane_of(r)], totals[lane_of(r)]};
    return;
  }
  const F32 factors = weight_of(earlier - all_shifts) * (1 / kWeightScale);
  ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
    const float factor = factors[lane_of(r)];
    softmaxes[r] = {peaks[lane_of(r)], softmaxes[r].total * factor + totals[lane_of(r)]};
    if (factor == 1) continue;
    float* earlier_sums = args.sums + (row + r) * args.sums_stride;
    for_each_vector({0, args.sums_columns}, [&](Index i, Index lanes) ARMOPS_LAMBDA {
      store_first(earlier_sums + i, load_first<F32>(earlier_sums + i, lanes) * factor, lanes);
    });
  }
}

void weigh(const WeighArgs& args) {
  for_each_row_group(args.rows, [&](Index row, auto rows) ARMOPS_LAMBDA {
    args.halves ? weigh_rows<rows, true>(args, row) : weigh_rows<rows, false>(args, row);
  });
}

}  // namespace

ARMOPS_EXPORT(AttentionKernels, (AttentionKernels{pack_values, weigh, write_rows}))

}  // namespace armops
