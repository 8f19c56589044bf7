// For the operators that compute in float32, whichever float types they read and write.
#pragma once

#include "ops/op.h"

// The trailing argument that names the output's type.
#define ARMOPS_OUTPUT_TYPE "int dtype=-1"

namespace armops {

constexpr Index kTypeOfInput = -1;

// Passes an undefined tensor.
inline void check_float(const char* name, const Tensor& tensor) {
  require(!tensor.defined || is_float(tensor.type), name, " is ", tensor.type,
          "; it must be float32, float16 or bfloat16");
}

// A stretch's choice of storage comes before the program's `dtype`.
inline DType float_output_type(Index dtype, DType input, const Context& context) {
  require(dtype == kTypeOfInput || (dtype == int32_t(dtype) && is_float(DType(dtype))), "dtype is ", dtype,
          "; it must be -1, or the code of float32, float16 or bfloat16");
  return context.output_type.value_or(dtype == kTypeOfInput ? input : DType(dtype));
}

}  // namespace armops
