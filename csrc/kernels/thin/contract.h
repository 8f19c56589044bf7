// What the kernel of a layer with few channels is given. Its vectors run along the pixels of planes.
#pragma once

#include "kernels/contract.h"

namespace armops {

constexpr Index kMaxThinOutputs = 4;

// sums[o * sums_stride + p] = bias[o] + the sum over k of input[offsets[k] + p] * panel[k * kPanel + o].
// Nothing past the pixels is touched.
struct ThinArgs {
  const float* input;
  const Index* offsets;
  Index depth, outputs, pixels;
  Index pass_depth;  // One pass over the pixels takes this much of the depth.
  const float* panel;
  const float* bias;
  float* sums;
  Index sums_stride;
};

struct ThinKernel {
  void (*multiply)(const ThinArgs&);
};

}  // namespace armops
