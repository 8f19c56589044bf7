#pragma once

#include "ops/epilogue.h"
#include "ops/product/quantization.h"

namespace armops {

// Where an 8-bit layer's sums go.
struct Int8Output {
  const Requantization* requantization;  // Null for the raw 32-bit sums.
  Index first_channel;                   // Among the padded outputs.
  std::byte* data;
  Index stride;
  const std::byte* residual;  // May be null.
  Index residual_stride;
  const float* row_scales;
  Activation activation;  // For a float32 output.

  Int8Output advanced(Index rows, Index columns) const;
};

void write_sums(const Kernels& kernels, const int32_t* sums, Index sums_stride, Index rows, Index columns,
                const Int8Output& output);

// One block of columns, from rows of the kernel's own type and plain panels of weights that have no zero point. `strip`
// has tuning::int8_strip_bytes.
void multiply_in_place(const Kernels& kernels, const Int8Product& product, const Int8Output& output, int32_t* strip);
// The most columns in such a block, each of that many bytes.
Index int8_block_columns(const Kernels& kernels, Index column_bytes);

// The most rows that one call should take, and the scratch that it needs for that many or fewer.
Index int8_block_rows(const Kernels& kernels, Index depth);
Index int8_scratch_bytes(const Kernels& kernels, Index rows, Index depth);

// A plan that is kept packs all of its panels once, into that many bytes, if its rows repay a kernel that wants them
// packed. Others pack a block at a time, which takes more rows to repay.
Index packed_panel_bytes(const Kernels& kernels, const PanelLayout& layout, Index rows, bool is_kept);

// The whole of an 8-bit product on one thread. `operands` gives a in bytes, the first of all the prepared panels, and
// the rows and columns.
void multiply_int8(const Kernels& kernels, const GemmArgs& operands, const Int8Sums& sums, const Int8Output& output,
                   std::byte* scratch);

}  // namespace armops
