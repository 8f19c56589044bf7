// What the 8-bit kernels are given.
#pragma once

#include "kernels/elementwise/contract.h"
#include "kernels/gemm/contract.h"

namespace armops {

// Turns 32-bit sums into outputs. The arrays have an entry for each channel, padded to whole panels.
struct Requantization {
  // An 8-bit output with no residual takes the fixed-point path. `left_shifts` is null if all shift right.
  const int32_t* multipliers;
  const int32_t* left_shifts;
  const int32_t* right_shifts;
  // Otherwise the output is sum * scale * row scale + bias + residual, in units of the output's scale.
  const float* scales;
  const float* bias;
  Encoding residual;
  DType type;
  int32_t zero_point, low, high;
};

struct RequantizeArgs {
  const int32_t* sums;
  Index sums_stride, rows, columns, first_channel;
  void* output;
  Index output_stride;
  const void* residual;  // May be null.
  Index residual_stride;
  const float* row_scales;  // May be null.
};

// Output i reads the window columns from i * stride to i * stride + kernel_width - 1.
struct Int8DepthwiseArgs {
  // Kernel rows in fours, each from its first column inside the image. A stride of zero repeats a row of constants.
  const uint8_t* const* rows;
  const Index* column_strides;
  Index kernel_height, kernel_width, stride, outputs, channels;
  Range columns;           // The window columns inside the image.
  const uint8_t* padding;  // A row of the input's zero point.
  uint8_t flip;
  const void* weights;
  Index panel_bytes;
  int32_t weight_zero_point;
  const int32_t* offsets;
  void* interleaved;  // Scratch: 64 bytes for each window column and four kernel rows.
  int32_t* sums;
  Index sums_stride;
};

// 8-bit weights are signed, and lie as [panel][depth / 4][kPanel][4], with the depth padded to a multiple of 8.
struct Int8Kernels {
  GemmKernel gemm;  // Inputs of the other 8-bit type are flipped into its operands' type.
  // Joins each row's segments, as GemmArgs describes them, and pads it with zeros to a multiple of 8.
  void (*gather)(const GemmArgs& source, uint8_t flip, uint8_t* rows);
  // From [depth][kPanel] bytes to one panel, in place. Also gives the sum of each column.
  void (*pack)(void* panel, Index depth, uint8_t flip, int32_t* column_sums);
  // sums[row][...] -= factor * the sum of rows[row].
  void (*subtract_row_sums)(const void* const* rows, Index count, Index depth, int32_t factor, int32_t* sums,
                            Index stride, Index columns);
  void (*depthwise)(const Int8DepthwiseArgs&);
  // Requantises too, without storing sums. For strides up to 2, no weight zero point, and scales that all shift right.
  void (*depthwise_3x3)(const Int8DepthwiseArgs&, const Requantization&, const RequantizeArgs&);
  void (*requantize)(const Requantization&, const RequantizeArgs&);
};

}  // namespace armops
