// The one driver of every floating-point GEMM kernel: it cuts a product into blocks that suit the kernel and the
// caches.
#pragma once

#include "cpu/tuning.h"
#include "kernels/gemm/contract.h"

namespace armops {

struct Blocks {
  Index depth, segments, columns, rows;
  Index strip = 0;  // Unless it is zero, the kernel is given only this many of a block's columns at a time.

  Blocks(const GemmKernel& kernel, const Caches& caches, const GemmArgs& whole) : rows(whole.rows) {
    const Index size = size_of(kernel.sums);
    const Index max_depth = lesser(kernel.max_depth, tuning::gemm_rows_bytes(caches) / (kTileRows * size));
    depth = round_up(even_block(whole.depth, max_depth), kPanel);  // Whole vectors of any kernel's.
    segments = even_block(whole.segments, greater(1, max_depth / greater(whole.depth, 1)));
    const Index fitting = tuning::gemm_block_bytes(caches) / (depth * segments * size);
    // Tiles of a row or two are twice as wide.
    const Index fewest = (whole.rows <= 2 ? 2 : 1) * tuning::kMinBlockColumns;
    columns = within(round_down(fitting, tuning::kMinBlockColumns), fewest, tuning::kMaxBlockColumns);
    // All of a's depth meets these columns before any row is read again. Half as many may leave a room to stay in L2.
    const auto stays = [&](Index width) {
      return (whole.rows + width * whole.segments) * whole.depth * size <= tuning::usable_l2(caches);
    };
    if (columns == tuning::kMinBlockColumns && 2 * kernel.tile_columns <= columns && !stays(columns) &&
        stays(columns / 2) && whole.rows > 2 * kTileRows)
      columns /= 2;
    // If a cannot stay in L2, each block of it serves several of b before the next is fetched.
    const Index kept = tuning::gemm_kept_bytes(caches);
    if (whole.rows * whole.depth * size <= kept || whole.columns <= columns) return;
    strip = columns;
    columns = even_block(ceil_div(whole.columns, strip), tuning::kMaxBlockColumns / strip) * strip;
    rows = even_block(whole.rows, greater(kept / (depth * size), tuning::kMinBlockRows));
  }

  // Whether a small product needs no cutting. Finding its blocks would take as long as several of its tiles.
  static bool is_one(const GemmKernel& kernel, const Caches& caches, const GemmArgs& whole) {
    const Index depth = whole.segments * whole.depth;
    return whole.rows > 0 && whole.columns > 0 && whole.columns <= tuning::kMinBlockColumns &&
           depth <= kernel.max_depth && depth * kTileRows * size_of(kernel.sums) <= tuning::gemm_rows_bytes(caches);
  }

  // For a caller that copies each block of b, and so wants to meet it only once.
  Blocks of_all_rows(const GemmArgs& whole, Index block_columns) const {
    Blocks blocks = *this;
    blocks.rows = whole.rows;
    blocks.columns = block_columns;
    blocks.strip = 0;
    return blocks;
  }
};

// Cuts the sum into parts of at most that many segments and that depth. Calls visit(part, its rows of b), which
// may change the part for those that follow.
template <class Visit>
void for_each_part(const GemmArgs& whole, Index segments, Index depth, Visit visit) {
  GemmArgs part = whole;
  for (Index segment = 0; segment < whole.segments; segment += segments) {
    part.a = whole.a + segment * whole.pointer_stride;
    part.segments = lesser(segments, whole.segments - segment);
    for (Index k = 0; k == 0 || k < whole.depth; k += depth) {
      part.a_offset = whole.a_offset + k;
      part.depth = lesser(depth, whole.depth - k);
      const Index done = segment * whole.depth + k;
      visit(part, Range{done, done + part.segments * part.depth});
    }
  }
}

// For each block of outputs calls start(block, its first row, its first column), which may point the block at other
// panels or other sums, then take(part, its first column, its rows of b) for each of its products, and then finish with
// the same arguments as start.
template <class Start, class Take, class Finish>
void multiply_in_blocks(const GemmKernel& kernel, const GemmArgs& whole, const Blocks& blocks, Start start, Take take,
                        Finish finish) {
  const Index size = size_of(kernel.sums);
  const auto at = [&](const void* data, Index elements) {
    return data ? static_cast<std::byte*>(const_cast<void*>(data)) + elements * size : nullptr;
  };
  const auto take_strips = [&](const GemmArgs& block, Index first_column, Range depth) {
    GemmArgs strip = block;
    for (Index column = 0; column < block.columns; column += blocks.strip) {
      strip.columns = lesser(blocks.strip, block.columns - column);
      strip.b = at(block.b, column / kPanel * block.panel_stride);
      const bool last = column + blocks.strip >= block.columns;
      strip.next_b = last ? block.next_b : at(strip.b, blocks.strip / kPanel * block.panel_stride);
      strip.c = at(block.c, column);
      strip.bias = at(block.bias, column);
      strip.addend = at(block.addend, column);
      take(strip, first_column + column, depth);
    }
  };
  for (Index column = 0; column < whole.columns; column += blocks.columns) {
    for (Index row = 0; row < whole.rows; row += blocks.rows) {
      GemmArgs outputs = whole;
      outputs.a = whole.a + row;
      outputs.rows = lesser(blocks.rows, whole.rows - row);
      outputs.columns = lesser(blocks.columns, whole.columns - column);
      outputs.b = at(whole.b, column / kPanel * whole.panel_stride);
      if (column + blocks.columns < whole.columns)
        outputs.next_b = at(outputs.b, blocks.columns / kPanel * whole.panel_stride);
      if (blocks.strip && row + blocks.rows < whole.rows) outputs.next_b = outputs.b;
      if (!blocks.strip && row > 0) outputs.next_b = nullptr;
      outputs.c = at(whole.c, row * whole.c_stride + column);
      outputs.bias = at(whole.bias, column);
      outputs.addend = at(whole.addend, row * whole.addend_stride + column);
      start(outputs, row, column);

      for_each_part(outputs, blocks.segments, blocks.depth, [&](GemmArgs& block, Range depth) {
        const bool last = depth.end == whole.segments * whole.depth;
        block.b = at(outputs.b, depth.begin * whole.b_row_stride);
        block.next_b = last ? outputs.next_b : at(outputs.b, depth.end * whole.b_row_stride);
        block.clamp = last ? whole.clamp : kNoClamp;
        blocks.strip ? take_strips(block, column, depth) : take(block, column, depth);
        block.bias = nullptr;
        block.c_is_cold = blocks.strip;
        block.addend = block.c;
        block.addend_stride = block.c_stride;
      });
      finish(outputs, row, column);
    }
  }
}

// With the kernel taking each product as it is.
template <class Start, class Finish>
void multiply_in_blocks(const GemmKernel& kernel, const GemmArgs& whole, const Blocks& blocks, Start start,
                        Finish finish) {
  const auto take = [&](const GemmArgs& block, Index, Range) { kernel.multiply(block); };
  multiply_in_blocks(kernel, whole, blocks, start, take, finish);
}

}  // namespace armops
