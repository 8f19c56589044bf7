// What the depthwise kernel for float32 planes is given. Its vectors run along a row, not across channels.
#pragma once

#include "kernels/contract.h"

namespace armops {

constexpr bool has_plane_kernel(Index height, Index y_stride, Index x_stride) {
  return (height == 3 || height == 5 || height == 7) && y_stride <= 2 && x_stride <= 2;
}

// Some rows and columns of one channel. The inputs under them are first copied into a window, in which padding is
// zeros, and a row is x_stride phases that are phase_stride apart: column i is at i / x_stride in phase i % x_stride.
struct PlaneArgs {
  const float* input;  // The first that is inside both the window and the image.
  Index input_stride;
  Range inside_rows, inside_columns;  // Of the window.
  float* window;                      // The caller zeroes it. Each phase has a vector to spare.
  Index phase_stride;
  Index height, width, y_stride, x_stride, x_dilation;  // Of the kernel.
  const float* weights;                                 // The taps are kPanel apart.
  float bias;
  Clamp clamp;
  float* output;
  Index output_stride, rows, columns;
};

struct PlaneKernel {
  Index lanes;
  void (*convolve)(const PlaneArgs&);
};

}  // namespace armops
