// The GEMM micro-kernel for a very few columns and much depth. Each column gets a whole vector, whose lanes share its
// sum.
#pragma once

#include "kernels/gemm/contract.h"
#include "kernels/simd/in_place.h"

namespace armops {
namespace {

constexpr int kDeepColumns = 4;

template <class V, int Rows, int Columns>
ARMOPS_INLINE void deep_tile(const GemmArgs& args, Index row) {
  using T = Scalar<V>;
  V parts[Rows][Columns] = {};
  const T* b = static_cast<const T*>(args.b);
  const void* const* pointers = args.a + row;
  const Index first = args.a_offset, end = first + args.depth;
  for (Index segment = args.segments; segment > 0; --segment, pointers += args.pointer_stride) {
    const T* a[Rows];
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) a[r] = static_cast<const T*>(pointers[r]);
    for (Index k = first; k != end; k += kLanesOf<V>, advance(b, Columns * kLanesOf<V>)) {
      V weights[Columns];
      Moves<V>::template load_adjacent<Columns>(b, weights);
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
        const V values = load<V>(a[r] + k);
        ARMOPS_UNROLL for (int c = 0; c < Columns; ++c) parts[r][c] =
            multiply_add_in_place(values, weights[c], parts[r][c]);
      }
    }
  }
  T sums[Rows][Columns];
  ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
    ARMOPS_UNROLL for (int c = 0; c < Columns; ++c) sums[r][c] = sum_lanes(parts[r][c]);
  }
  const T *bias = static_cast<const T*>(args.bias), *addend = static_cast<const T*>(args.addend);
  const T low = T(args.clamp.low), high = T(args.clamp.high);
  _Pragma("GCC unroll 1") for (int r = 0; r < Rows; ++r) {
    ARMOPS_UNROLL for (int c = 0; c < Columns; ++c) {
      T sum = bias ? sums[r][c] + bias[c] : sums[r][c];
      if (addend) sum += addend[(row + r) * args.addend_stride + c];
      static_cast<T*>(args.c)[(row + r) * args.c_stride + c] = sum < low ? low : sum > high ? high : sum;
    }
  }
}

template <class V>
void deep_gemm(const GemmArgs& shared) {
  const GemmArgs args = shared;
  with_constant<kDeepColumns>(args.columns, [&](auto columns) ARMOPS_LAMBDA {
    constexpr int kColumns = decltype(columns)::value, kRows = lesser(kTileRows, (kRegisters - 1) / kColumns - 1);
    Index row = 0;
    for (; row + kRows <= args.rows; row += kRows) deep_tile<V, kRows, kColumns>(args, row);
    for (; row < args.rows; ++row) deep_tile<V, 1, kColumns>(args, row);
  });
}

}  // namespace
}  // namespace armops
