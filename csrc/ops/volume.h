#pragma once

#include <utility>

#include "core/error.h"

namespace armops {

// The strides of [N, C, ...] with 1 to 3 more dimensions, as if it always had three.
struct VolumeStrides {
  Index n = 0, c = 0, z = 0, y = 0, x = 0;

  VolumeStrides() = default;
  // If it is turned, y and x change places.
  explicit VolumeStrides(Integers s, bool is_turned = false)
      : n(s[0]), c(s[1]), z(s.size() > 4 ? s[2] : 0), y(s.size() > 3 ? s[s.size() - 2] : 0), x(s.back()) {
    if (is_turned) std::swap(y, x);
  }
};

}  // namespace armops
