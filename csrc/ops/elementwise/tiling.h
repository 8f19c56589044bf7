// Cuts tensors of one shape and any strides into the same small matrices.
#pragma once

#include <vector>

#include "core/tensor.h"

namespace armops {

class Tiling {
 public:
  // A chain's value, and an operand or two, stay in L1.
  static constexpr Index kElements = 2048;

  struct Tile {
    Index matrix, row, column, rows, columns;
  };

  Tiling() = default;
  // The shape is not empty. Tiles follow the memory order of the last tensor, and have at most that many elements.
  Tiling(Integers sizes, const std::vector<Dims>& strides, Index lanes, Index elements = kElements);

  Index count() const { return matrices_ * row_blocks_ * column_blocks_; }
  Tile tile(Index index) const;
  Index tallest_tile() const { return lesser(rows_, row_block_); }
  // Whether rows are so short that a tile should be taken as one long row, even if that means copying it.
  bool joins_rows() const { return joins_rows_; }
  // Whether a tensor's rows are all one row of different values, as a factor for each channel is.
  bool repeats_row(size_t tensor) const { return layouts_[tensor].row_stride == 0 && layouts_[tensor].column_stride; }
  // The strides that each of a tensor's tiles has, with no data.
  Matrix layout_of(size_t tensor, DType type) const {
    return {nullptr, type, layouts_[tensor].row_stride, layouts_[tensor].column_stride};
  }
  Matrix part_of(size_t tensor, std::byte* data, DType type, const Tile& tile) const;

 private:
  struct Layout {
    Walk matrices;
    Index row_stride = 0, column_stride = 1;
  };

  std::vector<Layout> layouts_;
  Index matrices_ = 1, rows_ = 1, columns_ = 1;
  Index row_block_, column_block_, row_blocks_, column_blocks_;
  bool joins_rows_ = false;
};

}  // namespace armops
