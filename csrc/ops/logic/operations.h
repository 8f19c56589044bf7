#pragma once

namespace armops {

// Saved programs hold these numbers: only append. torch_armops/_rewrite/lowering/logic.py has the same list.
enum class Logic {
  kCast,  // These three take one tensor.
  kIsInfinite,
  kMagnitude,
  kWhere,  // It takes a condition and two tensors, and the rest take two.
  kEqual,
  kUnequal,
  kLess,
  kAtMost,
  kAnd,  // From here on they take no floats, and wrap around.
  kOr,
  kXor,
  kAdd,
  kSubtract,
  kMultiply,
  kMinimum,
  kMaximum,
  kFloorDivide,  // These two are Python's, but give zero for a divisor of zero.
  kRemainder,
  kCount,
};

constexpr int kMaxLogicOperands = 3;

}  // namespace armops
