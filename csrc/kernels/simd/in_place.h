// A multiply-add for loops that keep nearly every register full of sums.
#pragma once

#include "kernels/simd/vector.h"

namespace armops {
namespace {

// With x86's intrinsic, GCC moves such sums between registers, and on some cores each move takes a multiply's turn.
template <class V>
ARMOPS_INLINE V multiply_add_in_place(V a, V b, V sum) {
#ifdef __FMA__
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#else
  return multiply_add(a, b, sum);
#endif
}

}  // namespace
}  // namespace armops
