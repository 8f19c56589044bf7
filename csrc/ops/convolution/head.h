// A pointwise layer with few outputs, on an NCHW image where it lies. Transposing it would cost more than its sums do.
#pragma once

#include "ops/convolution/algorithms.h"

namespace armops {

bool runs_as_head(const ConvArgs& conv);

// It takes the direct form's float32 weights, and is not a form of its own.
extern const ConvAlgorithm kHeadAlgorithm;

}  // namespace armops
