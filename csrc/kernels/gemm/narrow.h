// The GEMM micro-kernel for too few columns to fill a tile. Each column gets four lanes, which share its sum.
#pragma once

#include "kernels/elementwise/clamp.h"
#include "kernels/gemm/contract.h"

namespace armops {
namespace {

constexpr int kNarrowVectors = lesser(kRegisters / 8, kNarrowFold);

// Lane i is the sum of lanes 4i to 4i + 3 of the vectors, laid end to end.
template <int Vectors>
ARMOPS_INLINE F32 sum_fours(const F32 (&parts)[Vectors]) {
  const auto sum_pairs = [](F32 a, F32 b) ARMOPS_LAMBDA { return unzip<0>(a, b) + unzip<1>(a, b); };
  const F32 low = sum_pairs(parts[0], parts[lesser(1, Vectors - 1)]);
  return sum_pairs(low, Vectors > 2 ? sum_pairs(parts[lesser(2, Vectors - 1)], parts[Vectors - 1]) : low);
}

template <int Rows, int Vectors>
ARMOPS_INLINE void narrow_tile(const GemmArgs& args, Index row) {
  F32 parts[Rows][Vectors] = {};
  const float* b = static_cast<const float*>(args.b);
  const void* const* pointers = args.a + row;
  const Index first = args.a_offset, end = first + args.depth;
  for (Index segment = args.segments; segment > 0; --segment, pointers += args.pointer_stride) {
    const float* a[Rows];
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) a[r] = static_cast<const float*>(pointers[r]);
    for (Index k = first; k != end; k += kNarrowFold, advance(b, Vectors * kLanes)) {
      F32 weights[Vectors];
      Moves<F32>::load_adjacent<Vectors>(b, weights);
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
        const F32 values = load_repeated_four(a[r] + k);
        ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
          parts[r][v] = multiply_add(values, weights[v], parts[r][v]);
          settle(parts[r][v]);
        }
      }
    }
  }
  const Index columns = args.columns;
  const F32 bias = args.bias ? load<F32>(args.bias) : F32{};
  F32 sums[1][Rows];
  ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) sums[0][r] = sum_fours(parts[r]) + bias;
  if (args.addend) {
    const float* addend = static_cast<const float*>(args.addend) + row * args.addend_stride;
    ARMOPS_UNROLL for (F32& sum : sums[0]) sum += load_and_advance<F32>(addend, args.addend_stride, columns);
  }
  clamp_tile(sums, args.clamp);
  float* c = static_cast<float*>(args.c) + row * args.c_stride;
  // Partial stores are slow. A whole one only runs into the rows that follow, which are written later.
  const bool may_overrun = args.c_stride == columns && args.addend != args.c && row + Rows + kLanes <= args.rows;
  ARMOPS_UNROLL for (const F32 sum : sums[0]) store_and_advance(c, args.c_stride, sum, may_overrun ? kLanes : columns);
}

inline void narrow_gemm(const GemmArgs& shared) {
  const GemmArgs args = shared;
  with_constant<kNarrowVectors>(args.b_row_stride * kNarrowFold / kLanes, [&](auto vectors) ARMOPS_LAMBDA {
    Index row = 0;
    for (; row + kTileRows <= args.rows; row += kTileRows) narrow_tile<kTileRows, decltype(vectors)::value>(args, row);
    for (; row + 2 <= args.rows; row += 2) narrow_tile<2, decltype(vectors)::value>(args, row);
    if (row < args.rows) narrow_tile<1, decltype(vectors)::value>(args, row);
  });
}

}  // namespace
}  // namespace armops
