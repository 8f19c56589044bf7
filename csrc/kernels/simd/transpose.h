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

template <class V, int Count>
ARMOPS_INLINE void transpose(V (&rows)[Count]) {
  ARMOPS_UNROLL for (int round = 1; round < Count; round *= 2) zip_round(rows);
}

}  // namespace
}  // namespace armops
