// Direct convolution for groups of few outputs, such as a network's last layer, whose weights the plan rearranges.
#pragma once

#include "ops/convolution/algorithms.h"

namespace armops {

// What one pixel of one group costs on that kernel, in multiply-adds at full speed, or 0 where the usual one is faster.
// It depends on the filter alone, so that plans for all sizes share their precomputed data.
double narrow_macs(const Kernels& kernels, const Geometry& g, DType type);

std::unique_ptr<Product> make_narrow_product(const Kernels& kernels, const ProductRequest& request);

}  // namespace armops
