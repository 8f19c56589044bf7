#pragma once

#include "kernels/contract.h"

namespace armops {

// What a step does with the value so far, x, and its operand, y. Saved programs hold these numbers: only append.
// torch_armops/_rewrite/lowering/elementwise.py has the same list.
enum class Operation {
  kActivate,  // It has an activation in place of an operand.
  kAdd,
  kSubtract,
  kSubtractFrom,  // y - x.
  kMultiply,
  kDivide,
  kDivideInto,  // y / x.
  kMinimum,
  kMaximum,
  kPrelu,  // x if that is positive, and otherwise x * y.
  kExp,    // These three ignore their operand.
  kSine,
  kCosine,
  kCount,
};

// to[row][i] = step(x[row][i], y[row][i]), where `to` may be x.
struct StepArgs {
  const float* x;
  const float* y;
  float* to;
  Index x_stride, y_stride, to_stride, rows, columns;
  bool y_repeats;  // It has one value for each row.
};

struct ElementwiseKernels {
  void (*activate)(const StepArgs&, const Activation&);
  // Any other operation, and then a clamp.
  void (*combine)(const StepArgs&, Operation, Clamp);
  // to[i] = the number from[i], which is of an 8-bit type.
  void (*widen_bytes)(const std::byte* from, DType type, float* to, Index count);
};

}  // namespace armops
