// Direct convolution for groups of few outputs, such as a network's last layer, whose weights the plan rearranges.
#pragma once

#include "ops/convolution/algorithms.h"

namespace armops {

struct Narrow {
  const GemmKernel* kernel;
  Index fold;   // The steps of the depth that it takes at once.
  double macs;  // What one pixel of one group costs, in multiply-adds at full speed.
};

// Nothing where the usual kernel is faster. It depends on the filter alone, so that plans for all sizes share their
// precomputed data.
std::optional<Narrow> choose_narrow(const Kernels& kernels, const Geometry& g, DType type, Form form);

std::unique_ptr<Product> make_narrow_product(const Kernels& kernels, const ProductRequest& request,
                                             const Narrow& narrow);

}  // namespace armops
