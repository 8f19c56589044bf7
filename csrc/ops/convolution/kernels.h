#pragma once

#include "kernels/contract.h"

namespace armops {

struct GateKernels {
  // to[row][i] = from[row * stride + i] * factors[i], with dense rows of `channels`.
  void (*scale_columns)(const float* from, Index stride, const float* factors, Index rows, Index channels, float* to);
  // to[row][i] = from[row][i] * factors[row], with rows of kPanel.
  void (*scale_panel)(const float* from, const float* factors, Index rows, float* to);
};

}  // namespace armops
