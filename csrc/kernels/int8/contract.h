// What the 8-bit kernels are given.
#pragma once

#include "kernels/elementwise/contract.h"
#include "kernels/gemm/contract.h"

namespace armops {

// An activation as straight segments, each 256 positions wide. Segment i starts at the position 256 * (first + i), and
// the two at the ends serve all that lies beyond them. At an offset from its middle, the output is
// (middle + rise * offset) >> 8.
struct ActivationTable {
  static constexpr int kSegments = 32, kPositions = 256;
  int8_t middle_lows[kSegments], middle_highs[kSegments], rises[kSegments];
  int8_t first;
};

// A residual is added in 16 bits, of which these are below one step of the output.
constexpr int kResidualFractionBits = 4;

// Turns 32-bit sums into outputs. The arrays have an entry for each channel, padded to whole panels.
struct Requantization {
  // In fixed point, the multipliers give steps of the output, positions in the table, or fractions for a residual.
  const int32_t* multipliers;
  const int32_t* left_shifts;  // Null if there are none.
  const int32_t* right_shifts;
  bool rounds_once;  // Then all of the right shifts are zero, and the input and the output are int8.
  bool has_table;
  ActivationTable table;
  // The residual adds multiply_high(residual << 8, multiplier) + offset, which has the zero points and the rounding.
  int16_t residual_multiplier, residual_offset;
  // Without multipliers, the output is sum * scale * row scale + bias + residual, in units of the output's scale.
  const float* scales;
  const float* bias;
  Encoding residual;
  DType type;
  int32_t zero_point, low, high;
};

// Where a block's outputs go.
struct Int8Target {
  Index first_channel;
  void* output;
  Index output_stride;
  const void* residual;  // May be null.
  Index residual_stride;
  const float* row_scales;  // May be null.
};

struct Int8Block {
  const int32_t* sums;
  Index stride, rows, columns;
};

// sums = a @ b + offsets. A row of a is `segments` runs of `depth` bytes, which is a multiple of 4.
struct Int8Product {
  const void* const* a;  // a[segment * pointer_stride + row], plus a_offset bytes.
  Index pointer_stride, a_offset;
  Index rows, columns, segments, depth;
  const std::byte* b;
  Index panel_bytes;
  const int32_t* offsets;
  const std::byte* next_b;  // Null, or the block of b's shape to prefetch.
  Index skipped_bytes;      // Of each panel, after each segment.
};

struct Int8Tiles {
  Index rows, columns;  // Of a full tile.
  void (*sum)(const Int8Product&, int32_t* sums, Index stride);
  // Requantises in registers, in fixed point. The product is whole tiles high and whole half tiles wide. May be null.
  void (*requantize)(const Int8Product&, const Requantization&, const Int8Target&);
};

// A faster product that wants both operands in layouts of its own.
struct Int8Packing {
  Int8Tiles tiles;
  Index expansion;  // The size of either operand, packed, over its plain size.
  // The fewest rows that repay it, where the panels are packed already and where they are not.
  Index min_rows, min_rows_to_pack_panels;
  // Joins each row's segments, whose depth is a multiple of 8. It may write one row more than there are.
  void (*pack_rows)(const Int8Product& source, void* packed);
  void (*pack_panels)(const void* panels, Index bytes, void* packed);
};

// Output i reads the window columns from i * stride to i * stride + kernel_width - 1.
struct Int8DepthwiseArgs {
  // For each row of outputs, the kernel's rows, each from its first column inside the image. A stride of zero repeats a
  // row of constants.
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
  // The general kernel makes one row of sums.
  void* interleaved;  // Scratch: 64 bytes for each window column and four kernel rows.
  int32_t* sums;
  Index sums_stride;
  // The sliding kernel makes several of outputs.
  Index output_rows, output_row_stride;
};

// output = (input - its zero point) * factor * ratio + the output's, in int8, with a factor for each channel.
struct Int8GateArgs {
  const int8_t* input;
  int8_t* output;
  Index input_stride, output_stride, pixels, channels;
  const float* factors;  // Are held between 0 and 1.
  float ratio;           // At most kMaxGateRatio.
  int32_t input_zero_point, output_zero_point;
};
constexpr float kMaxGateRatio = 128;

// 8-bit weights are signed, and lie as [panel][depth / 4][kPanel][4], with the depth padded to a multiple of 8.
struct Int8Kernels {
  // Only describes the fastest product. Inputs of the other 8-bit type are flipped into its operands' type.
  GemmKernel gemm;
  Int8Tiles in_place;          // Reads rows and prepared panels where they lie.
  const Int8Packing* packing;  // May be null.
  // Joins each row's segments, of any depth, and pads it with zeros to a multiple of 8.
  void (*gather)(const Int8Product& source, uint8_t flip, uint8_t* rows);
  // From [depth][kPanel] bytes to one panel, in place. Also gives the sum of each column.
  void (*pack)(void* panel, Index depth, uint8_t flip, int32_t* column_sums);
  // sums[row][...] -= factor * the sum of rows[row].
  void (*subtract_row_sums)(const void* const* rows, Index count, Index depth, int32_t factor, int32_t* sums,
                            Index stride, Index columns);
  void (*depthwise)(const Int8DepthwiseArgs&);
  // Requantises in registers, in fixed point. For 3x3 and 5x5, strides up to 2, no weight zero point and no residual.
  // The channels are a multiple of 4, and at least `min_sliding_channels`. May be null.
  void (*slide)(const Int8DepthwiseArgs&, const Requantization&, const Int8Target&);
  Index min_sliding_channels;
  void (*requantize)(const Requantization&, const Int8Block&, const Int8Target&);
  void (*gate)(const Int8GateArgs&);
};

}  // namespace armops
