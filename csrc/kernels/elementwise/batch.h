// Several vectors that go through a formula side by side. One vector's steps each wait for the last, and an Arm core
// looks too few instructions ahead to find the next vector's.
#pragma once

#include "kernels/simd/vector.h"

namespace armops {
namespace {

constexpr int kBatchVectors = kRegisters / 8;

struct Batch {
  F32 parts[kBatchVectors];
};

// A constant that products are added to. NEON's multiply-add overwrites it, and loading it again is free, whereas
// copying a register would take a multiply's turn.
struct alignas(16) Addend {
  float lanes[kMultipliesByLane ? kLanes : 1];

  constexpr Addend(float value) : lanes{} {
    for (float& lane : lanes) lane = value;
  }
};

ARMOPS_INLINE F32 part_of(const Batch& batch, int i) { return batch.parts[i]; }
ARMOPS_INLINE F32 part_of(F32 vector, int) { return vector; }
ARMOPS_INLINE F32 part_of(float number, int) { return splat<F32>(number); }
ARMOPS_INLINE F32 part_of(const Addend& addend, int) {
  if constexpr (kMultipliesByLane) return Moves<F32>::load_copy(addend.lanes);
  return splat<F32>(addend.lanes[0]);
}

template <class... Operands>
constexpr bool kHasBatch = (std::is_same_v<Operands, Batch> || ...);

// Applies a function of vectors to batches, vectors and numbers. The result is a batch if any operand is.
template <class Function, class... Operands>
ARMOPS_INLINE auto each(Function function, const Operands&... operands) {
  if constexpr (kHasBatch<Operands...>) {
    Batch result;
    unroll<kBatchVectors>([&](auto i) ARMOPS_LAMBDA { result.parts[i] = function(part_of(operands, i)...); });
    return result;
  } else {
    return function(part_of(operands, 0)...);
  }
}

#define ARMOPS_BATCH_OPERATOR(sign)                                         \
  template <class A, class B>                                               \
    requires kHasBatch<A, B>                                                \
  ARMOPS_INLINE Batch operator sign(const A& a, const B& b) {               \
    return each([](F32 x, F32 y) ARMOPS_LAMBDA { return x sign y; }, a, b); \
  }
ARMOPS_BATCH_OPERATOR(-)
ARMOPS_BATCH_OPERATOR(*)
ARMOPS_BATCH_OPERATOR(/)
#undef ARMOPS_BATCH_OPERATOR

template <class A, class B, class C>
ARMOPS_INLINE auto times_plus(const A& a, const B& b, const C& c) {
  return each([](F32 x, F32 y, F32 z) ARMOPS_LAMBDA { return multiply_add(x, y, z); }, a, b, c);
}

template <class V>
ARMOPS_INLINE V clamped(V x, float low, float high) {
  return each([](F32 v, F32 a, F32 b) ARMOPS_LAMBDA { return at_most(at_least(v, a), b); }, x, low, high);
}

// The coefficients start with the constant.
template <class V, int Count>
ARMOPS_INLINE V horner(V x, const Addend (&coefficients)[Count]) {
  V sum = times_plus(x, coefficients[Count - 1].lanes[0], coefficients[Count - 2]);
  unroll<Count - 2>([&](auto i) ARMOPS_LAMBDA { sum = times_plus(sum, x, coefficients[Count - 3 - i]); });
  return sum;
}

// to[row][i] = function(from[row][i]), in place or not. The function takes an F32 or a Batch.
template <class Function>
[[gnu::noinline]] void map_rows(const float* from, Index from_stride, float* to, Index to_stride, Index rows,
                                Index columns, Function function) {
  if (from_stride == columns && to_stride == columns) columns *= std::exchange(rows, 1);
  constexpr Index kWidth = kBatchVectors * kLanes;
  for (; rows > 0; --rows, from += from_stride, to += to_stride) {
    Index i = 0;
    for (; i + kWidth <= columns; i += kWidth) {
      Batch batch;
      unroll<kBatchVectors>([&](auto v) ARMOPS_LAMBDA { batch.parts[v] = load<F32>(from + i + v * kLanes); });
      batch = function(batch);
      unroll<kBatchVectors>([&](auto v) ARMOPS_LAMBDA { store(to + i + v * kLanes, batch.parts[v]); });
    }
    for (; i < columns; i += kLanes) store_first(to + i, function(load_first<F32>(from + i, columns - i)), columns - i);
  }
}

}  // namespace
}  // namespace armops
