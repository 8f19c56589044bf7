#pragma once

#include "kernels/contract.h"
#include "ops/logic/operations.h"

namespace armops {

// The values all have that type, which is no 16-bit float. A comparison's results and a condition are flags instead.
struct LogicArgs {
  Logic operation;
  DType type;
  const void* operands[kMaxLogicOperands];
  Index row_strides[kMaxLogicOperands];
  void* results;  // Dense.
  Index rows, columns;
};

struct LogicKernels {
  void (*apply)(const LogicArgs&);  // Any operation but a cast.
};

}  // namespace armops
