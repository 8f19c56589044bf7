#pragma once

#include "kernels/contract.h"

namespace armops {

// All values are of the type that the layer computes in. `to` may be `from`.
struct GateKernels {
  // to[row][i] = from[row * stride + i] * factors[i], with dense rows of `channels`.
  void (*scale_columns)(const void* from, Index stride, const void* factors, Index rows, Index channels, void* to);
  // to[row][i] = from[row][i] * factors[row], with rows of kPanel.
  void (*scale_panel)(const void* from, const void* factors, Index rows, void* to);
};

}  // namespace armops
