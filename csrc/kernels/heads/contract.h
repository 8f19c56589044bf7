// What the kernel of a pointwise layer with few outputs is given. Its vectors run along the planes of an NCHW image.
#pragma once

#include "kernels/contract.h"

namespace armops {

constexpr Index kMaxHeadOutputs = 4;

// sums[o * sums_stride + p] = bias[o] + the sum over i of input[i * input_stride + p] * panel[i * kPanel + o].
// Each row of `sums` is written up to a whole panel of pixels. Nothing past the input's pixels is read.
struct HeadArgs {
  const float* input;
  Index input_stride, inputs, outputs, pixels;
  const float* panel;
  const float* bias;
  float* sums;
  Index sums_stride;
};

struct HeadKernel {
  void (*multiply)(const HeadArgs&);
};

}  // namespace armops
