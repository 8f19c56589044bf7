// Exact Winograd for 8-bit 3x3 layers, where the instruction set multiplies 16-bit values in any case. No form stores
// its weights: a plan that is kept makes them.
#pragma once

#include "ops/convolution/algorithms.h"

namespace armops {

struct IntegerWinograd {
  Index tile;  // The outputs along each axis.
  ConvAlgorithm algorithm;

  Index weight_bytes(const PanelLayout& layout) const;
  void make_weights(const Kernels& kernels, const PanelLayout& layout, const std::byte* panels,
                    std::byte* transformed) const;
};

// For signed weights without a zero point. Null if a direct convolution is as fast.
const IntegerWinograd* choose_integer_winograd(const Kernels& kernels, const Geometry& geometry);

}  // namespace armops
