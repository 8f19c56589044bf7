#include "gemm/multiply.h"

#include "elementwise/finish.h"

namespace armops {
namespace {

// A tile's rows of a stay in L1 while a block of b, and the next one as it is prefetched, stay in L2.
constexpr Index kMaxDepth = 576;
constexpr Index kBlockBytes = 192 * kKiB;
constexpr Index kMinColumns = 64, kMaxColumns = 512;
// Half-precision sums restart this often, which keeps their error from growing with the depth.
constexpr Index kMaxHalfDepth = 64;

}  // namespace

void multiply(const Kernels& kernels, const Arithmetic& arithmetic, const GemmArgs& whole,
              const Activation& activation) {
  const Index size = size_of(arithmetic.type), max_depth = size == 2 ? kMaxHalfDepth : kMaxDepth;
  const Index depth_block = round_up(even_block(whole.depth, max_depth), 8);
  const Index segment_block = even_block(whole.segments, greater(1, max_depth / greater(whole.depth, 1)));
  const Index fitting = round_down(kBlockBytes / (depth_block * segment_block * size), kMinColumns);
  const Index column_block = within(fitting, whole.rows <= 2 ? 2 * kMinColumns : kMinColumns, kMaxColumns);
  const auto at = [&](const void* data, Index elements) {
    return data ? static_cast<std::byte*>(const_cast<void*>(data)) + elements * size : nullptr;
  };
  const auto b_at = [&](Index column, Index row) {
    return at(whole.b, column / kPanel * whole.panel_stride + row * whole.b_row_stride);
  };

  GemmArgs block = whole;
  for (Index column = 0; column < whole.columns; column += column_block) {
    block.columns = lesser(column_block, whole.columns - column);
    block.c = at(whole.c, column);
    block.bias = at(whole.bias, column);
    block.addend = at(whole.addend, column);
    block.addend_stride = whole.addend_stride;
    block.c_is_cold = whole.c_is_cold;
    const void* next_columns = column + column_block < whole.columns ? b_at(column + column_block, 0) : whole.next_b;
    for (Index segment = 0; segment < whole.segments; segment += segment_block) {
      block.a = whole.a + segment * whole.table_stride;
      block.segments = lesser(segment_block, whole.segments - segment);
      for (Index k = 0; k == 0 || k < whole.depth; k += depth_block) {
        block.a_offset = whole.a_offset + k;
        block.depth = lesser(depth_block, whole.depth - k);
        const Index row = segment * whole.depth + k, next_row = row + block.segments * block.depth;
        const bool last = next_row == whole.segments * whole.depth;
        block.b = b_at(column, row);
        block.next_b = last ? next_columns : b_at(column, next_row);
        block.clamp = last ? clamp_of(activation) : kNoClamp;
        arithmetic.gemm(block);
        block.bias = nullptr;
        block.c_is_cold = false;
        block.addend = block.c;
        block.addend_stride = block.c_stride;
      }
    }
    if (!is_clamp(activation))
      finish(kernels, arithmetic.type, {block.c, block.c_stride, block.rows, block.columns, activation});
  }
}

}  // namespace armops
