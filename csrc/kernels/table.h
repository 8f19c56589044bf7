// What an instruction set gives the drivers. Kernels keep no state, and their strides count elements.
#pragma once

#include "core/activation.h"
#include "core/dtype.h"
#include "kernels/winograd_tiles.h"

namespace armops {

// Weights lie in panels of this many output channels, as [panel][depth][kPanel].
constexpr Index kPanel = 16;
// The most rows that a GEMM tile has, and the most outputs that a depthwise call makes along a row.
constexpr Index kTileRows = 6;
constexpr Index kDepthwiseOutputs = 8;

// c = clamp(a @ b + bias + addend). A row of a is `segments` stretches of `depth` elements, which is how a
// convolution's taps are read in place.
struct GemmArgs {
  const void* const* a;  // a[segment * table_stride + row], plus a_offset elements.
  Index table_stride, a_offset;
  Index rows, columns, segments, depth;
  const void* b;
  Index panel_stride, b_row_stride;  // A row stride other than kPanel reads an unpacked matrix.
  void* c;
  Index c_stride;
  const void* bias;    // Null, or padded to whole panels.
  const void* addend;  // Null, or anything of c's shape, c included.
  Index addend_stride;
  Clamp clamp;
  const void* next_b;  // Null, or the block of b's shape to prefetch.
  bool c_is_cold;      // Then it and the addend are prefetched.
};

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

// A one-dimensional tile is one row, whichever way it lies in the image.
struct WinogradInputArgs {
  const void* image;  // The tile's first pixel inside the image.
  Index row_stride, column_stride;
  Range rows, columns;  // Those inside the image.
  Index channels;
  void* transformed;  // Padded to whole panels.
  Index point_stride;
};

struct WinogradOutputArgs {
  const void* products;  // Padded to whole panels, as is the bias.
  Index point_stride, channels;
  const void* bias;
  const void* residual;  // Null, or laid out as the output.
  void* output;
  Index row_stride, column_stride, rows, columns;
  Clamp clamp;
};

struct WinogradKernels {
  void (*input)(const WinogradInputArgs&);
  // Returns whether every value was finite before the residual and the clamp.
  bool (*output)(const WinogradOutputArgs&);
};

// Kernels whose operands and sums are all of one floating-point type.
struct Arithmetic {
  const char* isa;
  DType type;
  Index lanes;
  double macs_per_cycle;  // Of a typical core, for choosing algorithms.
  void (*gemm)(const GemmArgs&);
  void (*depthwise)(const DepthwiseArgs&);
  // It takes whole vectors of channels, in tiles of up to that size.
  void (*depthwise_3x3)(const Depthwise3x3Args&);
  Index depthwise_3x3_rows, depthwise_3x3_columns;
  WinogradKernels winograd[kWinogradTileCount];
};

// data = activation(alpha * data + beta * addend).
struct FinishArgs {
  void* data;
  Index stride, rows, columns;
  Activation activation;
  const void* addend = nullptr;
  Index addend_stride = 0;
  float alpha = 1, beta = 1;
};

// The pixels under one position of a pooling window. Channels are adjacent.
struct Window {
  const void* input;
  DType type;
  Index rows, columns, row_stride, column_stride, channels;
};

// real = scale * (value - zero_point). Float32 values stand for themselves.
struct Encoding {
  DType type;
  float scale;
  int32_t zero_point;
};

struct RescaleArgs {
  const void* input;
  const void* other;  // May be null.
  void* output;
  Encoding input_encoding, other_encoding, output_encoding;
  Clamp clamp;
  Index count;
};

// Kernels that move or map values.
struct Movement {
  // Between float32 and any float type, or within one type.
  void (*copy)(const Matrix& from, const Matrix& to, Index rows, Index columns);
  void (*repeat)(const void* from, void* to, Index element_size, Index count, Index times);
  void (*finish)(const FinishArgs&);
  // out[i * out_stride] = vector . matrix[i * stride ...], for each i below count.
  void (*dots)(const float* vector, const float* matrix, Index stride, Index count, Index depth, float* out,
               Index out_stride);
  // From taps[tap][count] to points[point * point_stride][count]. The count is a multiple of kPanel.
  void (*winograd_weights)(WinogradTile, const float* taps, Index tap_stride, Index count, const Matrix& points);
  void (*max_pool)(const Window&, void* output);
  // output = encode(scale * (sum - offset)), from 8-bit values.
  void (*sum_pool)(const Window&, int32_t offset, float scale, void* output, const Encoding&);
  void (*rescale)(const RescaleArgs&);
  // NaN if any value is not finite.
  float (*largest_magnitude)(const float* values, Index count);
};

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
  const void* residual;  // Null, or laid out as the output.
  Index output_stride;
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
  const char* isa;
  DType input_type;  // The other 8-bit type is flipped into this one.
  double macs_per_cycle;
  // Its elements are 32-bit words: sums in c, and `expansion` words for every four values in a and b.
  void (*gemm)(const GemmArgs&);
  Index expansion;
  // Both are null if gemm reads the plain layouts.
  void (*arrange_rows)(const void* const* rows, Index count, Index depth, void* arranged);
  void (*arrange_panels)(const void* panels, Index bytes, void* arranged);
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

struct Kernels {
  const char* name;
  const Arithmetic* single;
  const Arithmetic* half;  // Null without half-precision arithmetic.
  const Movement* movement;
  const Int8Kernels* int8;
};

}  // namespace armops
