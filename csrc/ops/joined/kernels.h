#pragma once

#include "kernels/contract.h"

namespace armops {

struct JoinedKernels {
  // output = first * second. Those two are padded to whole panels, `stride` apart, and either may be the output.
  void (*multiply)(const float* first, const float* second, Index stride, const Matrix& output, Index rows,
                   Index columns);
};

}  // namespace armops
