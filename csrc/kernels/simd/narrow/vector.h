// Whole registers of 16-bit and 8-bit integers, for the 8-bit kernels. emulated.h says what each primitive means.
#pragma once

#include "kernels/simd/vector.h"

namespace armops {
namespace {

using I16 = int16_t __attribute__((vector_size(sizeof(I32))));
using I8 = int8_t __attribute__((vector_size(sizeof(I32))));

// Four vectors of sums narrow to one of bytes.
constexpr Index kGroup = 4 * kLanes;
using IntGroup = I32[4];

// x86 packs and unpacks each block of 16 bytes apart from the others.
constexpr int kBlocks = sizeof(I32) / 16;

// Has the sums computed here. GCC would put off those that a loop's exit does not need, and keep their operands.
ARMOPS_INLINE void pin([[maybe_unused]] I32& sums) {
#ifdef __aarch64__
  asm volatile("" : "+w"(sums));
#else
  settle(sums);
#endif
}

// `zip` within each block.
template <int Half, class V>
ARMOPS_INLINE V unpack(V a, V b) {
  constexpr int kCount = kLanesOf<V>, kBlock = kCount / kBlocks;
  return [=]<int... I>(std::integer_sequence<int, I...>) ARMOPS_LAMBDA {
    return pick_lanes<(I / kBlock * kBlock + Half * kBlock / 2 + I % kBlock / 2 + I % 2 * kCount)...>(a, b);
  }(std::make_integer_sequence<int, kCount>{});
}

template <int Rows, int Columns>
ARMOPS_INLINE I8 transpose_words(I8 bytes) {
  return [words = I32(bytes)]<int... I>(std::integer_sequence<int, I...>) ARMOPS_LAMBDA {
    return I8(pick_lanes<(I % Rows * Columns + I / Rows)...>(words, words));
  }(std::make_integer_sequence<int, kLanes>{});
}

// Between the order in which packing a group leaves its values, and the order that they had.
ARMOPS_INLINE I8 from_packed_order(I8 bytes) { return transpose_words<kBlocks, 4>(bytes); }
ARMOPS_INLINE I8 to_packed_order(I8 bytes) { return transpose_words<4, kBlocks>(bytes); }

// Transposes each block as four rows of four bytes.
ARMOPS_INLINE I8 transpose_blocks(I8 bytes) {
  return [=]<int... I>(std::integer_sequence<int, I...>) ARMOPS_LAMBDA {
    return pick_lanes<(I / 16 * 16 + I % 4 * 4 + I % 16 / 4)...>(bytes, bytes);
  }(std::make_integer_sequence<int, kGroup>{});
}

}  // namespace
}  // namespace armops
