// Direct convolution for groups of few outputs, such as a network's last layer, whose weights the plan rearranges.
#pragma once

#include "ops/convolution/convolution.h"

namespace armops {

const GemmKernel& narrow_kernel(const Kernels& kernels);
// What one pixel of one group costs on that kernel, in multiply-adds at full speed, or 0 where the usual one is faster.
// It depends on the filter alone, so that plans for all sizes share their tables.
double narrow_macs(const Kernels& kernels, const Geometry& g, DType type);

// For each group, then each four steps of the depth, those four weights of each output.
Index narrow_group_bytes(const Kernels& kernels, const PanelLayout& layout);
void pack_narrow(const Kernels& kernels, const PanelLayout& layout, const std::byte* panels, std::byte* packed);

}  // namespace armops
