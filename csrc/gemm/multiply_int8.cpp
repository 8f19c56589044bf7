#include "gemm/multiply_int8.h"

#include "core/scratch.h"

namespace armops {
namespace {

constexpr Index kMaxRows = 384;
constexpr Index kBlockBytes = 192 * kKiB;
constexpr Index kMinColumns = 64, kMaxColumns = 256;
// A strip's sums stay in L1 until they are requantised.
constexpr Index kStripSums = 6 * kKiB;

struct Buffers {
  Index column_block, plain_table, arranged_table, gathered, arranged_rows, arranged_panels, sums, total;

  Buffers(const Int8Kernels& int8, Index rows, Index depth) {
    const Index arranged_depth = int8.arrange_rows ? depth * int8.expansion : 0;
    const Index fitting = kBlockBytes / greater(1, depth * int8.expansion);
    column_block = fitting < kPanel ? kPanel : within(round_down(fitting, kMinColumns), kMinColumns, kMaxColumns);
    Offsets offsets;
    plain_table = offsets.take(rows * sizeof(void*));
    arranged_table = offsets.take(rows * sizeof(void*));
    gathered = offsets.take(rows * depth);
    arranged_rows = offsets.take((rows + 1) * arranged_depth);
    arranged_panels = offsets.take(column_block * arranged_depth);
    sums = offsets.take(kStripSums * 4);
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
  const Index elements = rows * stride + columns;
  result.first_channel += columns;
  result.data += elements * (requantization ? size_of(requantization->type) : 4);
  if (residual) result.residual += elements * size_of(requantization->residual.type);
  if (row_scales) result.row_scales += rows;
  return result;
}

void write_sums(const Kernels& kernels, const int32_t* sums, Index sums_stride, Index rows, Index columns,
                const Int8Output& out) {
  kernels.int8->requantize(*out.requantization, {sums, sums_stride, rows, columns, out.first_channel, out.data,
                                                 out.residual, out.stride, out.row_scales});
  if (out.requantization->type == DType::kFloat32) {
    kernels.movement->finish({out.data, out.stride, rows, columns, out.activation});
  }
}

Index int8_block_rows(Index depth) {
  return within(round_down(2 * kBlockBytes / greater(depth, 1), kTileRows), kTileRows, kMaxRows);
}

Index int8_scratch_bytes(const Kernels& kernels, Index rows, Index depth) {
  return Buffers(*kernels.int8, rows, round_up(depth, 8)).total;
}

void multiply_int8(const Kernels& kernels, const GemmArgs& operands, const Int8Sums& sums, const Int8Output& output,
                   std::byte* scratch) {
  const Int8Kernels& int8 = *kernels.int8;
  const Index rows = operands.rows, depth = round_up(operands.segments * operands.depth, 8);
  const Buffers buffers(int8, rows, depth);

  const void* const* plain = operands.a;
  if (operands.segments > 1 || operands.depth != depth || operands.a_offset || sums.input_flip) {
    uint8_t* gathered = buffer_at<uint8_t>(scratch, buffers.gathered);
    if (depth) int8.gather(operands, sums.input_flip, gathered);
    plain = point_at_rows(buffer_at<const void*>(scratch, buffers.plain_table), gathered, rows, depth);
  }
  const void* const* a = plain;
  if (int8.arrange_rows) {
    int8.arrange_rows(plain, rows, depth, scratch + buffers.arranged_rows);
    a = point_at_rows(buffer_at<const void*>(scratch, buffers.arranged_table), scratch + buffers.arranged_rows, rows,
                      depth * int8.expansion);
  }

  GemmArgs block{};
  block.segments = 1;
  block.depth = depth / 4 * int8.expansion;
  block.panel_stride = block.depth * kPanel;
  for (Index column = 0; column < operands.columns; column += buffers.column_block) {
    const Index columns = lesser(buffers.column_block, operands.columns - column), padded = round_up(columns, kPanel);
    const std::byte* panels = static_cast<const std::byte*>(operands.b) + column * depth;
    block.b = panels;
    block.next_b = column + columns < operands.columns ? panels + columns * depth : nullptr;
    if (int8.arrange_panels) {
      int8.arrange_panels(panels, padded * depth, scratch + buffers.arranged_panels);
      block.b = scratch + buffers.arranged_panels;
      block.next_b = nullptr;
    }
    block.columns = columns;
    block.bias = sums.offsets + output.first_channel + column;
    const Index strip = output.requantization ? round_down(kStripSums / padded, kTileRows) : rows;
    for (Index row = 0; row < rows; row += strip, block.next_b = nullptr) {
      const Int8Output target = output.advanced(row, column);
      int32_t* c = buffer_at<int32_t>(output.requantization ? scratch + buffers.sums : target.data, 0);
      block.a = a + row;
      block.rows = lesser(strip, rows - row);
      block.c = c;
      block.c_stride = output.requantization ? padded : output.stride;
      int8.gemm(block);
      if (sums.weight_zero_point) {
        int8.subtract_row_sums(plain + row, block.rows, depth, sums.weight_zero_point, c, block.c_stride, columns);
      }
      if (output.requantization) write_sums(kernels, c, padded, block.rows, columns, target);
    }
  }
}

}  // namespace armops
