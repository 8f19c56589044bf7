// Plain loops over values of any type, for the kernels of masks and indices.
#pragma once

#include "kernels/simd/vector.h"

namespace armops {
namespace {

// Calls visit(a zero of the C++ type in which that one is stored), for any but the 16-bit floats.
template <class Visit>
ARMOPS_INLINE void with_stored_type(DType type, Visit visit) {
  if (type == DType::kFloat32) return visit(float{});
  if (type == DType::kInt64) return visit(int64_t{});
  if (type == DType::kInt32) return visit(int32_t{});
  type == DType::kInt8 ? visit(int8_t{}) : visit(uint8_t{});
}

template <class T>
struct Rows {
  const T* values;
  Index stride;
};

// to[i] = function(from[i]...) for dense rows of `to`, in groups that a compiler makes vectors of. `to` overlaps none
// of them, which GCC forgets if this is inlined.
template <class To, class Function, class... From>
[[gnu::noinline]] void map_values(To* __restrict to, Index rows, Index count, Function function, Rows<From>... from) {
  constexpr Index kGroup = sizeof(To) == 1 || (... || (sizeof(From) == 1)) ? 4 * kLanes : 16;
  for (; rows > 0; --rows, to += count, (..., (from.values += from.stride))) {
    if (count < kGroup) {
      for (Index i = 0; i < count; ++i) to[i] = function(from.values[i]...);
      continue;
    }
    // The last group overlaps the one before.
    for (Index next = 0; next < count; next += kGroup) {
      const Index first = lesser(next, count - kGroup);
      for (Index i = 0; i < kGroup; ++i) to[first + i] = function(from.values[first + i]...);
    }
  }
}

}  // namespace
}  // namespace armops
