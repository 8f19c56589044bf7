// Depthwise convolution with one output for each channel. patches.h repeats the channels for a depth multiplier.
#pragma once

#include "conv/convolution.h"

namespace armops {

Split split_depthwise(const Convolution& conv, Index threads);
void run_depthwise(const Kernels& kernels, const Arithmetic& arithmetic, const Convolution& conv, const Team& team);

Index int8_depthwise_scratch_bytes(const Convolution& conv);
void run_int8_depthwise(const Kernels& kernels, const Convolution& conv, const Team& team);

// Calls visit(first output, count) for even stretches of at most `limit` outputs, each x.phases() from the last.
template <class Visit>
void for_each_stretch(const Axis& x, Index limit, Visit visit) {
  const Index phases = x.phases();
  for (Index phase = 0; phase < lesser(phases, x.output); ++phase) {
    const Index outputs = ceil_div(x.output - phase, phases), stretches = ceil_div(outputs, limit);
    for (Index i = 0; i < stretches; ++i) {
      const Range stretch = share(outputs, stretches, i);
      visit(phase + stretch.begin * phases, length(stretch));
    }
  }
}

}  // namespace armops
