#include "ops/product/multiply_int8.h"

#include "core/scratch.h"
#include "ops/product/blocks.h"

namespace armops {
namespace {

struct Buffers {
  Index column_block, plain_table, packed_table, gathered, packed_rows, packed_panels, sums, total;

  Buffers(const Kernels& kernels, Index rows, Index depth) {
    const GemmKernel& kernel = kernels.int8->gemm;
    const Index packed_depth = kernel.pack_rows ? depth * kernel.expansion : 0;
    const Index fitting = tuning::gemm_block_bytes(kernels.caches) / greater(1, depth * kernel.expansion);
    column_block = fitting < kPanel ? kPanel
                                    : within(round_down(fitting, tuning::kMinBlockColumns), tuning::kMinBlockColumns,
                                             tuning::kMaxInt8Columns);
    Offsets offsets;
    plain_table = offsets.take(rows * sizeof(void*));
    packed_table = offsets.take(rows * sizeof(void*));
    gathered = offsets.take(rows * depth);
    packed_rows = offsets.take((rows + 1) * packed_depth);
    packed_panels = offsets.take(column_block * packed_depth);
    sums = offsets.take(tuning::int8_strip_bytes(kernels.caches));
    total = offsets.total();
  }
};

const void* const* point_at_rows(const void** table, const void* first, Index rows, Index stride) {
  for (Index row = 0; row < rows; ++row) table[row] = static_cast<const std::byte*>(first) + row * stride;
  return table;
}

}  // namespace

Int8Output Int8Output::advanced(Index rows, Index columns) const {
  Int8Output result = *this;
  result.first_channel += columns;
  result.data += (rows * stride + columns) * (requantization ? size_of(requantization->type) : 4);
  if (residual) result.residual += (rows * residual_stride + columns) * size_of(requantization->residual.type);
  if (row_scales) result.row_scales += rows;
  return result;
}

void write_sums(const Kernels& kernels, const int32_t* sums, Index sums_stride, Index rows, Index columns,
                const Int8Output& out) {
  kernels.int8->requantize(*out.requantization, {sums, sums_stride, rows, columns, out.first_channel, out.data,
                                                 out.stride, out.residual, out.residual_stride, out.row_scales});
  if (out.requantization->type == DType::kFloat32) {
    Epilogue{out.activation}.apply(kernels, {out.data, DType::kFloat32, out.stride, rows, columns, 0});
  }
}

Index int8_block_rows(const Kernels& kernels, Index depth) {
  const Index fitting = 2 * tuning::gemm_block_bytes(kernels.caches) / greater(depth, 1);
  return within(round_down(fitting, kTileRows), kTileRows, tuning::kConvolutionRows);
}

Index int8_scratch_bytes(const Kernels& kernels, Index rows, Index depth) {
  return Buffers(kernels, rows, round_up(depth, 8)).total;
}

Index packed_panel_bytes(const Kernels& kernels, const PanelLayout& layout, bool is_kept) {
  const GemmKernel& kernel = kernels.int8->gemm;
  return is_kept && kernel.pack_panels ? layout.sums_offset() * kernel.expansion : 0;
}

void multiply_int8(const Kernels& kernels, const GemmArgs& operands, const Int8Sums& sums, const Int8Output& output,
                   std::byte* scratch) {
  const Int8Kernels& int8 = *kernels.int8;
  const GemmKernel& kernel = int8.gemm;
  const Index rows = operands.rows, depth = round_up(operands.segments * operands.depth, 8);
  const Buffers buffers(kernels, rows, depth);

  const void* const* plain = operands.a;
  if (operands.segments > 1 || operands.depth != depth || operands.a_offset || sums.input_flip) {
    uint8_t* gathered = buffer_at<uint8_t>(scratch, buffers.gathered);
    if (depth) int8.gather(operands, sums.input_flip, gathered);
    plain = point_at_rows(buffer_at<const void*>(scratch, buffers.plain_table), gathered, rows, depth);
  }
  const std::byte* panels = static_cast<const std::byte*>(operands.b) + output.first_channel * depth;

  GemmArgs whole{};
  whole.a = plain;
  if (kernel.pack_rows) {
    kernel.pack_rows(plain, rows, depth, scratch + buffers.packed_rows);
    whole.a = point_at_rows(buffer_at<const void*>(scratch, buffers.packed_table), scratch + buffers.packed_rows, rows,
                            depth * kernel.expansion);
  }
  whole.rows = rows;
  whole.columns = operands.columns;
  whole.segments = 1;
  whole.depth = depth / 4 * kernel.expansion;
  whole.panel_stride = whole.depth * kPanel;
  whole.b = sums.packed_panels   ? sums.packed_panels + output.first_channel * depth * kernel.expansion
            : kernel.pack_panels ? nullptr
                                 : panels;
  whole.bias = sums.offsets + output.first_channel;

  Blocks blocks(kernel, kernels.caches, whole);
  blocks.columns = buffers.column_block;
  const Index strip_stride = round_up(lesser(blocks.columns, whole.columns), kPanel);
  if (output.requantization)
    blocks.rows = round_down(tuning::int8_strip_bytes(kernels.caches) / 4 / strip_stride, kTileRows);

  const auto start = [&](GemmArgs& block, Index row, Index column) {
    if (!whole.b) {
      block.b = scratch + buffers.packed_panels;
      if (row == 0)
        kernel.pack_panels(panels + column * depth, round_up(block.columns, kPanel) * depth,
                           scratch + buffers.packed_panels);
    }
    block.c = output.requantization ? scratch + buffers.sums : output.advanced(row, column).data;
    block.c_stride = output.requantization ? strip_stride : output.stride;
  };
  const auto finish = [&](const GemmArgs& block, Index row, Index column) {
    int32_t* c = static_cast<int32_t*>(block.c);
    if (sums.weight_zero_point) {
      int8.subtract_row_sums(plain + row, block.rows, depth, sums.weight_zero_point, c, block.c_stride, block.columns);
    }
    if (output.requantization)
      write_sums(kernels, c, block.c_stride, block.rows, block.columns, output.advanced(row, column));
  };
  multiply_in_blocks(kernel, whole, blocks, start, finish);
}

}  // namespace armops
