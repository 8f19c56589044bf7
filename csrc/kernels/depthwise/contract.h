// What the floating-point depthwise kernels are given.
#pragma once

#include "kernels/contract.h"

namespace armops {

// The most outputs that a call makes along a row.
constexpr Index kDepthwiseOutputs = 8;

// The kernel rows that fall inside the image, for one output row.
struct DepthwiseRow {
  const void* input;  // Column 0 of the first of them.
  Index first_tap_row, tap_rows;
  void* output;
};

// Output i of each row reads the columns first_column + i * stride + tap * dilation that are in [0, width).
struct DepthwiseArgs {
  const DepthwiseRow* rows;
  Index row_count, outputs;
  Range channels;  // They start at a whole vector.
  Index first_column, stride, dilation, width;
  Index kernel_width, taps;
  Index pixel_stride, tap_row_stride;
  Index output_offset, output_stride;
  const void* weights;
  const void* bias;  // Padded to whole panels.
  Clamp clamp;
};

// A row of equal tiles, for a 3x3 kernel whose centre stays inside the image.
struct Depthwise3x3Args {
  const void* input;  // Under the centre of the first output's kernel.
  Index tap_row_stride, tap_stride;
  Index stride;  // In taps: 1 or 2.
  Index tiles, rows, columns, channels;
  bool has_top, has_bottom, has_left, has_right;  // Whether the outermost inputs are inside the image.
  void* output;
  Index output_row_stride, output_stride;
  const void* weights;
  const void* bias;
  Clamp clamp;
};

struct DepthwiseKernels {
  void (*any_size)(const DepthwiseArgs&);
  // It takes multiples of that many channels, in tiles of up to that size.
  void (*tiles_3x3)(const Depthwise3x3Args&);
  Index tile_channels, tile_rows, tile_columns;
};

}  // namespace armops
