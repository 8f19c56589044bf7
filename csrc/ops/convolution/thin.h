// Layers whose channels are too few to fill vectors, as at the two ends of a network. Vectors run along the pixels
// instead. It takes the plain taps of a direct or depthwise form, and images of any layout and float type.
#pragma once

#include "ops/convolution/algorithms.h"

namespace armops {

// The multiply-adds that a pixel costs, if a direct layer of these sizes is thin in every layout, and otherwise zero.
double thin_macs(const Geometry& geometry);

bool is_thin(const Kernels& kernels, const ConvArgs& conv);

extern const ConvAlgorithm kThinAlgorithm;

// One of that many shares of its blocks, which are the rows of its split, on this thread.
void run_thin_share(const Kernels& kernels, const ConvArgs& conv, Index parts, Index part, std::byte* scratch);

}  // namespace armops
