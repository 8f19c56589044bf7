#include "ops/copy/block.h"

#include "ops/copy/kernels.h"

namespace armops {
namespace {

Matrix transposed(const Matrix& m) { return {m.data, m.type, m.column_stride, m.row_stride}; }

// For few columns. Returns false if no kernel has these layouts.
bool copy_streams(const Kernels& kernels, const Matrix& from, const Matrix& to, Index rows, Index columns) {
  const auto is_dense = [&](const Matrix& m) { return m.column_stride == 1 && m.row_stride == columns; };
  const StreamKernels& streams = kernels_for<StreamKernels>(kernels.vectors);
  StreamArgs args{.from = {from.data},
                  .from_layer_strides = {},
                  .to = to.data,
                  .to_layer_stride = 0,
                  .layers = 1,
                  .streams = columns,
                  .count = rows,
                  .stride = 0,
                  .element_size = size_of(to.type)};
  if (is_dense(to) && from.row_stride == 1) {
    for (Index j = 0; j < columns; ++j) args.from[j] = offset(from, 0, j).data;
    streams.interleave(args);
  } else if (is_dense(from) && to.row_stride == 1) {
    args.stride = to.column_stride;
    args.pair_stride = 2 * args.stride;
    streams.deinterleave(args);
  } else if (is_dense(to) && from.column_stride == 1 && !is_dense(from)) {
    args.stride = from.row_stride;
    streams.gather(args);
  } else {
    return false;
  }
  return true;
}

}  // namespace

void copy_block(const Kernels& kernels, const Matrix& from, const Matrix& to, Index rows, Index columns) {
  if (rows < columns && rows <= kMaxStreams)
    return copy_block(kernels, transposed(from), transposed(to), columns, rows);
  const bool has_streams =
      columns >= 2 && columns <= kMaxStreams && rows >= kPanel && from.type == to.type && !is_8bit(to.type);
  if (has_streams && copy_streams(kernels, from, to, rows, columns)) return;
  if (from.column_stride == 0 && from.row_stride == 1 && from.type == to.type && to.column_stride == 1 &&
      to.row_stride == columns)
    return kernels.movement->repeat(from.data, to.data, size_of(to.type), rows, columns);
  const bool is_one_row =
      from.column_stride == 1 && from.row_stride == columns && to.column_stride == 1 && to.row_stride == columns;
  if (!has_streams || is_one_row) return kernels.movement->copy(from, to, rows, columns);
  // Single values move faster than partial vectors do.
  for (Index j = 0; j < columns; ++j) kernels.movement->copy(offset(from, 0, j), offset(to, 0, j), rows, 1);
}

}  // namespace armops
