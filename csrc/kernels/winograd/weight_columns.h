// The transform of the weights, a part at a time, for a layer that makes them as it needs them.
#pragma once

#include "kernels/winograd/contract.h"

namespace armops {

struct WinogradWeightColumns {
  // As WinogradKernels::weights, for only the points in column x of the tile. They go to the first rows of `points`.
  void (*transform)(int tile, int x, const Matrix& taps, Index count, const Matrix& points);
};

}  // namespace armops
