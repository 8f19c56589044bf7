#pragma once

#include "kernels/contract.h"

namespace armops {

// The boxes that are kept lie in groups, each side by itself.
struct BoxGroup {
  float left[kPanel], top[kPanel], right[kPanel], bottom[kPanel], area[kPanel];
};

struct SuppressArgs {
  const float* boxes;
  Index count, box_stride, side_stride;
  float threshold;
  BoxGroup* kept;  // Scratch, with room for every box.
  uint8_t* keeps;
};

struct SuppressKernel {
  void (*run)(const SuppressArgs&);
};

}  // namespace armops
