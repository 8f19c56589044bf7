#pragma once

#include "kernels/contract.h"

namespace armops {

// The numbers are in saved programs. kSafe gives zeros where all the inputs are minus infinity, in place of NaN.
enum class SoftmaxMode { kPlain, kLog, kSafe, kCount };

// The output may be the input.
struct SoftmaxArgs {
  const float* input;
  float* output;
  Index input_stride, output_stride, rows, columns;
  SoftmaxMode mode;
};

struct SoftmaxKernels {
  void (*along_rows)(const SoftmaxArgs&);
  void (*down_columns)(const SoftmaxArgs&);
};

}  // namespace armops
