#pragma once

#include "kernels/contract.h"

namespace armops {

// Saved programs hold these numbers: only append. torch_armops/_rewrite/lowering/reduce.py has the same list.
enum class Reduction { kSum, kMean, kMaximum, kMinimum, kCount };

struct ReduceArgs {
  const void* from;
  DType type;  // float32, or for a sum down the rows, any float type.
  Index stride, rows, columns;
  float* to;
  Index to_stride;
  Reduction reduction;
  float divisor;  // Of each sum. A mean is only a sum here.
};

struct ReduceKernels {
  // to[column] = the reduction of from[row * stride + column] over the rows.
  void (*down)(const ReduceArgs&);
  // to[row * to_stride] = the same over the columns.
  void (*across)(const ReduceArgs&);
};

// A sum down float16 rows, with errors of the size that rounding them to float16 made.
struct HalfSums {
  void (*down)(const ReduceArgs&);
};

}  // namespace armops
