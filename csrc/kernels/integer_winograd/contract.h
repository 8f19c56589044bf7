// Winograd's transforms for 3x3 layers in 8 bits. Inputs and weights become 16-bit integers, and nothing is rounded, so
// the sums are those of a direct convolution.
#pragma once

#include "kernels/contract.h"

namespace armops {

// Every count of channels or weights is a multiple of kPanel.
struct IntegerTransforms {
  // The products wrap. With more inputs than this, a sum could not be recovered from them.
  Index max_inputs;
  // From nine rows of `count` weights to a row for each point.
  void (*weights)(const int16_t* taps, Index count, int16_t* points, Index point_stride);
  // `pixels` has each of a tile's, row by row. `flip` makes their bytes signed.
  void (*input)(const std::byte* const* pixels, Index channels, uint8_t flip, int16_t* points, Index point_stride);
  // Writes a whole tile of sums, whose pixels are `channels` apart, and adds the offsets to each.
  void (*output)(const int32_t* products, Index point_stride, Index channels, const int32_t* offsets, int32_t* sums,
                 Index row_stride);
};

struct IntegerWinogradKernels {
  IntegerTransforms two_by_two, four_by_four;  // By their outputs.
};

}  // namespace armops
