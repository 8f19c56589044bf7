// The outputs of a transposed convolution that are a stride apart along one axis, as an ordinary convolution.
#pragma once

#include "ops/op.h"

namespace armops {

// Prepared taps are sorted by (tap * dilation) % stride along y, x and z, so that a phase's lie together, and within
// a phase they are in reverse.
struct Phase {
  Index first_output, taps, earlier_taps;
  Axis axis;
};

inline std::vector<Phase> phases_of(const Axis& whole) {
  const Index stride = whole.stride, divisor = std::gcd(stride, whole.dilation);
  std::vector<Phase> phases;
  for (Index first = 0; first < lesser(stride, whole.output); ++first) {
    const Index residue = (first + whole.padding) % stride;
    Index taps = 0, earlier = 0, last_tap = 0;
    for (Index tap = 0; tap < whole.kernel; ++tap) {
      earlier += tap * whole.dilation % stride < residue;
      if (tap * whole.dilation % stride == residue) ++taps, last_tap = tap;
    }
    const Axis axis{.input = whole.input,
                    .output = ceil_div(whole.output - first, stride),
                    .kernel = greater(taps, 1),
                    .dilation = whole.dilation / divisor,
                    .padding = (last_tap * whole.dilation - first - whole.padding) / stride};
    phases.push_back({first, taps, earlier, axis});
  }
  return phases;
}

}  // namespace armops
