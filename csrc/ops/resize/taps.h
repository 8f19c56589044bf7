// Which inputs each output of a resize reads. The arithmetic is torch's, in float32, since it decides ties.
#pragma once

#include <algorithm>
#include <cmath>

#include "ops/resize/kernels.h"

namespace armops {

// Saved programs hold these numbers: only append. torch_armops/_rewrite/lowering/resize.py has the same list.
enum class ResizeMode { kNearest, kNearestExact, kLinear, kLinearAlignedCorners, kCount };

struct ResizeAxis {
  Index input = 1, output = 1;
  float step = 1;             // Between the inputs of neighbouring outputs.
  bool is_pixelwise = false;  // torch would take its kernel for small or channels-last images, and not its general one.

  ResizeAxis() = default;
  // `scale` is 0 unless the model gave one. The pixelwise kernel ignores it where the size stays or doubles.
  ResizeAxis(ResizeMode mode, Index input, Index output, double scale, bool is_pixelwise)
      : input(input), output(output), is_pixelwise(is_pixelwise) {
    const bool ignores_scale = mode == ResizeMode::kLinear ? output == input
                                                           : mode == ResizeMode::kNearest && is_pixelwise &&
                                                                 (output == input || output == 2 * input);
    if (mode == ResizeMode::kLinearAlignedCorners) {
      step = output > 1 ? float(input - 1) / float(output - 1) : 0;
    } else {
      step = scale > 0 && !ignores_scale ? float(1 / scale) : float(input) / float(output);
    }
  }

  Tap tap(ResizeMode mode, Index position) const {
    float place = step * (float(position) + (mode == ResizeMode::kNearestExact ? 0.5f : 0));
    if (mode == ResizeMode::kLinear || (mode == ResizeMode::kNearestExact && !is_pixelwise)) {
      // torch's compilers fuse this, which shows in the weights of a long axis, and in ties. The product is exact in
      // float64, which is quicker than a call of fma.
      place = std::max(float(double(step) * (float(position) + 0.5f) - 0.5), 0.f);
      if (mode == ResizeMode::kNearestExact) place += 0.5f;
    }
    const Index first = place < float(input) ? lesser(Index(place), input - 1) : input - 1;
    const Index second = input == output ? first : lesser(first + 1, input - 1);
    return {int32_t(first), int32_t(second), std::min(place - float(first), 1.f)};
  }
};

}  // namespace armops
