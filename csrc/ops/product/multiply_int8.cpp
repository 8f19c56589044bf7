#include "ops/product/multiply_int8.h"

#include "core/scratch.h"

namespace armops {
namespace {

struct Buffers {
  Index column_block, plain_pointers, packed_pointers, gathered, packed_rows, packed_panels, sums, total;

  Buffers(const Kernels& kernels, Index rows, Index depth) {
    const Int8Packing* packing = kernels.int8->packing;
    const Index packed_depth = packing ? depth * packing->expansion : 0;
    column_block = int8_block_columns(kernels, greater(depth, packed_depth));
    Offsets offsets;
    plain_pointers = offsets.take(rows * sizeof(void*));
    packed_pointers = offsets.take(rows * sizeof(void*));
    gathered = offsets.take(rows * depth);
    packed_rows = offsets.take((rows + 1) * packed_depth);
    packed_panels = offsets.take(column_block * packed_depth);
    sums = offsets.take(tuning::int8_strip_bytes(kernels.caches));
    total = offsets.total();
  }
};

const void* const* point_at_rows(const void** pointers, const void* first, Index rows, Index stride) {
  for (Index row = 0; row < rows; ++row) pointers[row] = static_cast<const std::byte*>(first) + row * stride;
  return pointers;
}

Int8Target target_of(const Int8Output& out) {
  return {out.first_channel, out.data, out.stride, out.residual, out.residual_stride, out.row_scales};
}

// Makes the outputs of one block of b.
struct BlockWriter {
  const Kernels& kernels;
  const Int8Tiles& tiles;
  const Int8Product& plain;  // Its rows are those to sum, for the weights' zero point.
  int32_t weight_zero_point;
  int32_t* strip;

  void write(Int8Product product, const Int8Output& output) const {
    const Requantization* q = output.requantization;
    const Index rows = product.rows, columns = product.columns;
    Index whole_rows = 0, whole_columns = 0;
    if (tiles.requantize && q && q->multipliers && !weight_zero_point) {
      // A row or two that are left over share two tiles with the last whole one's.
      const Index spare = rows % tiles.rows;
      whole_rows = rows - spare - (spare > 0 && 3 * spare <= tiles.rows && rows > spare ? tiles.rows : 0);
      whole_columns = round_down(columns, tiles.columns / 2);
    }
    if (!whole_rows || !whole_columns) return write_through_strip(product, {0, rows}, {0, columns}, output);
    product.rows = whole_rows;
    product.columns = whole_columns;
    tiles.requantize(product, *q, target_of(output));
    product.next_b = nullptr;
    // A product starts on a panel, so this may make a few outputs again.
    if (whole_columns < columns)
      write_through_strip(product, {0, whole_rows}, {round_down(whole_columns, kPanel), columns}, output);
    write_through_strip(product, {whole_rows, rows}, {0, columns}, output);
  }

  void write_through_strip(Int8Product product, Range rows, Range columns, const Int8Output& output) const {
    const bool is_raw = !output.requantization;
    const Index stride = is_raw ? output.stride : round_up(length(columns), kPanel);
    const Index height =
        is_raw ? length(rows) : round_down(tuning::int8_strip_bytes(kernels.caches) / 4 / stride, tiles.rows);
    const void* const* pointers = product.a;
    product.b += columns.begin / kPanel * product.panel_bytes;
    product.offsets += columns.begin;
    product.columns = is_raw ? length(columns) : round_up(length(columns), kernels.int8->gemm.lanes);
    for (Index row = rows.begin; row < rows.end; row += height, product.next_b = nullptr) {
      const Int8Output part = output.advanced(row, columns.begin);
      int32_t* sums = is_raw ? buffer_at<int32_t>(part.data, 0) : strip;
      product.a = pointers + row;
      product.rows = lesser(height, rows.end - row);
      tiles.sum(product, sums, stride);
      if (weight_zero_point) {
        kernels.int8->subtract_row_sums(plain.a + row, product.rows, plain.depth, weight_zero_point, sums, stride,
                                        length(columns));
      }
      if (!is_raw) write_sums(kernels, sums, stride, product.rows, length(columns), part);
    }
  }
};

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
  kernels.int8->requantize(*out.requantization, {sums, sums_stride, rows, columns}, target_of(out));
  if (out.requantization->type == DType::kFloat32) {
    Epilogue{out.activation}.apply(kernels, {out.data, DType::kFloat32, out.stride, rows, columns, 0});
  }
}

void multiply_in_place(const Kernels& kernels, const Int8Product& product, const Int8Output& output, int32_t* strip) {
  BlockWriter{kernels, kernels.int8->in_place, product, 0, strip}.write(product, output);
}

Index int8_block_columns(const Kernels& kernels, Index column_bytes) {
  const Index fitting = tuning::gemm_block_bytes(kernels.caches) / greater(1, column_bytes);
  if (fitting < kPanel) return kPanel;
  return within(round_down(fitting, tuning::kMinBlockColumns), tuning::kMinBlockColumns, tuning::kMaxInt8Columns);
}

Index int8_block_rows(const Kernels& kernels, Index depth) {
  const Index fitting = 2 * tuning::gemm_block_bytes(kernels.caches) / greater(depth, 1);
  return within(round_down(fitting, kTileRows), kTileRows, tuning::kConvolutionRows);
}

Index int8_scratch_bytes(const Kernels& kernels, Index rows, Index depth) {
  return Buffers(kernels, rows, round_up(depth, 8)).total;
}

Index packed_panel_bytes(const Kernels& kernels, const PanelLayout& layout, Index rows, bool is_kept) {
  const Int8Packing* packing = kernels.int8->packing;
  return is_kept && packing && rows >= packing->min_rows ? layout.sums_offset() * packing->expansion : 0;
}

void multiply_int8(const Kernels& kernels, const GemmArgs& operands, const Int8Sums& sums, const Int8Output& output,
                   std::byte* scratch) {
  const Int8Kernels& int8 = *kernels.int8;
  const Index rows = operands.rows, real_depth = operands.segments * operands.depth, depth = round_up(real_depth, 8);
  const Buffers buffers(kernels, rows, depth);
  const Int8Packing* packing = int8.packing;
  if (packing && rows < (sums.packed_panels ? packing->min_rows : packing->min_rows_to_pack_panels)) packing = nullptr;

  Int8Product product{};
  product.a = operands.a;
  product.pointer_stride = operands.pointer_stride;
  product.a_offset = operands.a_offset;
  product.rows = rows;
  product.segments = operands.segments;
  product.depth = operands.depth;
  const auto take_rows_from = [&](Index pointers, Index first, Index stride, Index row_bytes) {
    product.a = point_at_rows(buffer_at<const void*>(scratch, pointers), scratch + first, rows, stride);
    product.a_offset = 0;
    product.segments = 1;
    product.depth = row_bytes;
  };
  const Index word = packing ? 8 : 4;
  const bool is_in_pieces = operands.segments > 1 || operands.a_offset;
  if (operands.depth % word || sums.input_flip || (sums.weight_zero_point && is_in_pieces)) {
    if (depth) int8.gather(product, sums.input_flip, buffer_at<uint8_t>(scratch, buffers.gathered));
    take_rows_from(buffers.plain_pointers, buffers.gathered, depth, round_up(real_depth, word));
  }
  const Int8Product plain = product;
  const BlockWriter writer{kernels, packing ? packing->tiles : int8.in_place, plain, sums.weight_zero_point,
                           buffer_at<int32_t>(scratch, buffers.sums)};
  const Index column_bytes = packing ? depth * packing->expansion : depth;
  if (packing) {
    packing->pack_rows(product, scratch + buffers.packed_rows);
    take_rows_from(buffers.packed_pointers, buffers.packed_rows, column_bytes, column_bytes);
  }
  product.panel_bytes = column_bytes * kPanel;

  const std::byte* plain_panels = static_cast<const std::byte*>(operands.b);
  const std::byte* panels = packing ? sums.packed_panels : plain_panels;
  // One tile of rows reads each weight once, so blocks would save nothing.
  const bool reads_once = panels && rows <= writer.tiles.rows;
  const Index block = reads_once ? tuning::kMaxInt8Columns : buffers.column_block;
  for (Index column = 0; column < operands.columns; column += block) {
    const Index channel = output.first_channel + column;
    product.columns = lesser(block, operands.columns - column);
    product.offsets = sums.offsets + channel;
    if (panels) {
      product.b = panels + channel * column_bytes;
      product.next_b = !reads_once && column + block < operands.columns ? product.b + block * column_bytes : nullptr;
    } else {
      product.b = scratch + buffers.packed_panels;
      packing->pack_panels(plain_panels + channel * depth, round_up(product.columns, kPanel) * depth,
                           scratch + buffers.packed_panels);
    }
    writer.write(product, output.advanced(0, column));
  }
}

}  // namespace armops
