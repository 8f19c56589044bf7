#pragma once

#include "kernels/simd/vector.h"

namespace armops {
namespace {

// One round of zips. On N vectors, log2(N) rounds interleave them, and log2(lanes) rounds undo that.
template <class V, int Count>
ARMOPS_INLINE void zip_round(V (&vectors)[Count]) {
  V zipped[Count];
  ARMOPS_UNROLL for (int i = 0; i < Count / 2; ++i) {
    zipped[2 * i] = zip<0>(vectors[i], vectors[i + Count / 2]);
    zipped[2 * i + 1] = zip<1>(vectors[i], vectors[i + Count / 2]);
  }
  ARMOPS_UNROLL for (int i = 0; i < Count; ++i) vectors[i] = zipped[i];
}

// For 256-bit vectors, on which a zip takes two instructions, since it crosses their halves.
template <class V>
ARMOPS_INLINE void transpose_by_halves(V (&rows)[8]) {
  V pairs[8], fours[8];
  ARMOPS_UNROLL for (int i = 0; i < 8; i += 2) {
    pairs[i] = pick_lanes<0, 8, 1, 9, 4, 12, 5, 13>(rows[i], rows[i + 1]);
    pairs[i + 1] = pick_lanes<2, 10, 3, 11, 6, 14, 7, 15>(rows[i], rows[i + 1]);
  }
  ARMOPS_UNROLL for (int i = 0; i < 8; i += 2) {
    const int first = i / 4 * 4 + i % 4 / 2;
    fours[i] = pick_lanes<0, 1, 8, 9, 4, 5, 12, 13>(pairs[first], pairs[first + 2]);
    fours[i + 1] = pick_lanes<2, 3, 10, 11, 6, 7, 14, 15>(pairs[first], pairs[first + 2]);
  }
  ARMOPS_UNROLL for (int i = 0; i < 4; ++i) {
    rows[i] = pick_lanes<0, 1, 2, 3, 8, 9, 10, 11>(fours[i], fours[i + 4]);
    rows[i + 4] = pick_lanes<4, 5, 6, 7, 12, 13, 14, 15>(fours[i], fours[i + 4]);
  }
}

template <class V, int Count>
ARMOPS_INLINE void transpose(V (&rows)[Count]) {
  if constexpr (sizeof(V) == 32 && Count == 8) return transpose_by_halves(rows);
  ARMOPS_UNROLL for (int round = 1; round < Count; round *= 2) zip_round(rows);
}

}  // namespace
}  // namespace armops
