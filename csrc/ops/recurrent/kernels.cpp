#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/elementwise/activations.h"
#include "ops/recurrent/kernels.h"

namespace armops {
namespace {

// Some adjacent units of one row: a whole Batch of them, or the first `lanes` of an F32.
template <class V>
struct Units {
  const CellArgs& row;
  Index first, lanes;

  ARMOPS_INLINE V read(const float* values, Index gate = 0) const {
    const float* from = values + gate * row.units + first;
    if constexpr (kHasBatch<V>) {
      Batch batch;
      unroll<kBatchVectors>([&](auto v) ARMOPS_LAMBDA { batch.parts[v] = load<F32>(from + v * kLanes); });
      return batch;
    } else {
      return load_first<F32>(from, lanes);
    }
  }
  ARMOPS_INLINE void write(float* values, const V& value) const {
    if constexpr (kHasBatch<V>) {
      unroll<kBatchVectors>([&](auto v) ARMOPS_LAMBDA { store(values + first + v * kLanes, value.parts[v]); });
    } else {
      store_first(values + first, value, lanes);
    }
  }

  ARMOPS_INLINE static V plus(const V& a, const V& b) {
    return each([](F32 x, F32 y) ARMOPS_LAMBDA { return x + y; }, a, b);
  }
  ARMOPS_INLINE V from_state(Index gate) const { return plus(read(row.from_state, gate), read(row.state_bias, gate)); }
  ARMOPS_INLINE V sum(Index gate) const { return plus(read(row.from_input, gate), from_state(gate)); }
  // The value times the sigmoid of that gate.
  ARMOPS_INLINE V gated(const V& value, Index gate) const { return value / logistic_denominator(sum(gate)); }

  template <Cell Kind>
  ARMOPS_INLINE void step() const {
    if constexpr (Kind == Cell::kLstm) {
      enum { kInput, kForget, kCandidate, kOutput };
      const V added = gated(hyperbolic_tangent(sum(kCandidate)), kInput);
      const V memory = plus(gated(read(row.memory), kForget), added);
      write(row.memory, memory);
      write(row.hidden, gated(hyperbolic_tangent(memory), kOutput));
    } else if constexpr (Kind == Cell::kGru) {
      enum { kReset, kUpdate, kCandidate };
      const V candidate =
          hyperbolic_tangent(plus(read(row.from_input, kCandidate), gated(from_state(kCandidate), kReset)));
      write(row.hidden, plus(candidate, gated(read(row.hidden) - candidate, kUpdate)));
    } else if constexpr (Kind == Cell::kTanh) {
      write(row.hidden, hyperbolic_tangent(sum(0)));
    } else {
      write(row.hidden, each([](F32 x) ARMOPS_LAMBDA { return at_least(x, F32{}); }, sum(0)));
    }
  }
};

template <Cell Kind>
void step(const CellArgs& args) {
  constexpr Index kWidth = kBatchVectors * kLanes;
  for (CellArgs row = args; row.rows > 0; --row.rows) {
    Index unit = 0;
    for (; unit + kWidth <= row.units; unit += kWidth) Units<Batch>{row, unit, kWidth}.step<Kind>();
    for (; unit < row.units; unit += kLanes) Units<F32>{row, unit, row.units - unit}.step<Kind>();
    row.from_input += row.input_stride;
    row.from_state += gates_of(Kind) * row.units;
    row.hidden += row.units;
    if constexpr (Kind == Cell::kLstm) row.memory += row.units;
  }
}

}  // namespace

ARMOPS_EXPORT(CellKernels, (CellKernels{{step<Cell::kTanh>, step<Cell::kRelu>, step<Cell::kGru>, step<Cell::kLstm>}}))

}  // namespace armops
