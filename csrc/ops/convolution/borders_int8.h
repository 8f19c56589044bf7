// A direct 3x3 layer in 8 bits that multiplies no padding along the image's four sides. That is a sixth of the work on
// a 7x7 image, and Winograd cannot save any where the kernel multiplies bytes.
#pragma once

#include "ops/convolution/algorithms.h"

namespace armops {

extern const ConvAlgorithm kBordersAlgorithm;

// For signed weights without a zero point, in a plan that is kept.
bool skips_borders(const Kernels& kernels, const ConvArgs& conv);

// What the padding would have added is in each side's own offsets, which the algorithm finds in `transformed`.
Index border_offsets_bytes(const PanelLayout& layout);
void make_border_offsets(const Kernels& kernels, const ConvArgs& conv, const std::byte* panels,
                         const std::byte* precomputed, std::byte* offsets);

}  // namespace armops
