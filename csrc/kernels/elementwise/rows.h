// What the kernels that reduce along rows share: norms, softmax and attention.
#pragma once

#include "kernels/simd/vector.h"

namespace armops {
namespace {

// Every activation that these kernels read or write goes through these two. They compute in float32.
ARMOPS_INLINE F32 read_values(const float* from, Index lanes) { return load_first<F32>(from, lanes); }
ARMOPS_INLINE void write_values(float* to, F32 values, Index lanes) { store_first(to, values, lanes); }

ARMOPS_INLINE F32 keep_first(F32 values, Index lanes, float others) {
  if (lanes >= kLanes) return values;
  I32 numbers;
  ARMOPS_UNROLL for (int i = 0; i < kLanes; ++i) numbers[i] = i;
  return numbers < int32_t(lanes) ? values : splat<F32>(others);
}

// Calls body(first element, lanes) for each vector. Only the last may be partial.
template <class Body>
ARMOPS_INLINE void for_each_vector(Range elements, Body body) {
  Index i = elements.begin;
  for (; i + kLanes <= elements.end; i += kLanes) body(i, kLanes);
  if (i < elements.end) body(i, (elements.end - i) & (kLanes - 1));
}

// A long sum is taken in parts of this many terms to a lane, so that its rounding error stays small.
constexpr Index kSumTerms = 128;

template <class Body>
ARMOPS_INLINE void for_each_part(Index count, Index part, Body body) {
  for (Index first = 0; first < count; first += part) body(Range{first, lesser(count, first + part)});
}

// Rows are taken four at a time, which hides the latency of their sums and lets them share one reduction.
constexpr int kRowGroup = 4;

// Calls body(first row, its group's size as a constant).
template <class Body>
ARMOPS_INLINE void for_each_row_group(Index rows, Body body) {
  Index row = 0;
  for (; row + kRowGroup <= rows; row += kRowGroup) body(row, std::integral_constant<int, kRowGroup>{});
  for (; row < rows; ++row) body(row, std::integral_constant<int, 1>{});
}

// Combines the lanes of each row. The result has a row's value in its lane_of(row).
template <int Rows, class Combine>
ARMOPS_INLINE F32 reduce_rows(const F32 (&rows)[Rows], Combine combine) {
  const auto fold = [&](F32 a, F32 b) ARMOPS_LAMBDA { return combine(zip<0>(a, b), zip<1>(a, b)); };
  F32 all = fold(fold(rows[0], rows[2 % Rows]), fold(rows[1 % Rows], rows[3 % Rows]));
  ARMOPS_UNROLL for (int lanes = kLanes; lanes > kRowGroup; lanes /= 2) all = fold(all, all);
  return all;
}

constexpr int lane_of(int row) { return row * (kLanes / kRowGroup); }
ARMOPS_INLINE F32 spread_row(F32 reduced, int row) { return splat<F32>(reduced[lane_of(row)]); }

template <int Rows>
ARMOPS_INLINE F32 sum_rows(const F32 (&rows)[Rows]) {
  return reduce_rows(rows, [](F32 a, F32 b) ARMOPS_LAMBDA { return a + b; });
}

// It may or may not keep a NaN.
template <int Rows>
ARMOPS_INLINE F32 peak_of_rows(const F32 (&rows)[Rows]) {
  return reduce_rows(rows, [](F32 a, F32 b) ARMOPS_LAMBDA { return at_least(a, b); });
}

}  // namespace
}  // namespace armops
