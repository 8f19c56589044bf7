#pragma once

#include "kernels/contract.h"

namespace armops {

// Each pair (x, y) of a row becomes (x * cos - y * sin, y * cos + x * sin).
struct RotateArgs {
  const float *input, *cos, *sin;
  float* output;
  Index input_stride, cos_stride, sin_stride, output_stride;
  Index rows, pairs;
  bool interleaved;       // A pair is two neighbours, and not an element of each half.
  bool angles_are_twice;  // The tables have a value for each element, in the row's order, and not for each pair.
};

struct RotateKernels {
  void (*rotate)(const RotateArgs&);
};

}  // namespace armops
