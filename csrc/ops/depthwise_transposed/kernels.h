#pragma once

#include "kernels/contract.h"

namespace armops {

// Both have adjacent channels.
struct PhaseTap {
  const float *input, *weights;
};

// to[i * to_stride + c] = bias[c] + the sum over the taps of input[i * input_stride + c] * weights[c].
struct PhaseArgs {
  const PhaseTap* taps;
  Index tap_count, input_stride, pixels, channels;
  const float* bias;  // May be null.
  float* to;
  Index to_stride;
};

struct PhaseKernel {
  void (*convolve)(const PhaseArgs&);
};

}  // namespace armops
