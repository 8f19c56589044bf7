#include "ops/elementwise/tiling.h"

#include <algorithm>

namespace armops {

Tiling::Tiling(Integers sizes, const std::vector<Dims>& strides, Index lanes, Index elements)
    : layouts_(strides.size()) {
  // Dimensions merge where every tensor allows, and then have the strides of the innermost.
  struct Merged {
    Index size, dim;
  };
  std::vector<Merged> dims;
  for (const Index dim : memory_order(sizes, strides.back())) {
    if (sizes[dim] == 1) continue;
    const auto continues = [&](const Dims& each) { return each[dims.back().dim] == sizes[dim] * each[dim]; };
    if (!dims.empty() && std::all_of(strides.begin(), strides.end(), continues)) {
      dims.back() = {dims.back().size * sizes[dim], dim};
    } else {
      dims.push_back({sizes[dim], dim});
    }
  }
  if (!dims.empty()) {
    columns_ = dims.back().size;
    for (size_t i = 0; i < strides.size(); ++i) layouts_[i].column_stride = strides[i][dims.back().dim];
    dims.pop_back();
  }
  bool transposes = false;
  if (!dims.empty()) {
    // A tensor in another order is read by whole vectors if the rows are its innermost dimension.
    auto rows = dims.end() - 1;
    for (size_t i = 0; i < strides.size() && !transposes; ++i) {
      const auto adjacent = std::find_if(dims.begin(), dims.end(), [&](Merged m) { return strides[i][m.dim] == 1; });
      transposes = layouts_[i].column_stride > 1 && adjacent != dims.end();
      if (transposes) rows = adjacent;
    }
    // A tile of a few values would not repay its start.
    constexpr Index kFewValues = 32;
    if (rows->size * columns_ < kFewValues)
      rows = std::max_element(dims.begin(), dims.end(), [](Merged a, Merged b) { return a.size < b.size; });
    rows_ = rows->size;
    for (size_t i = 0; i < strides.size(); ++i) layouts_[i].row_stride = strides[i][rows->dim];
    dims.erase(rows);
  }
  for (const Merged& each : dims) {
    matrices_ *= each.size;
    for (size_t i = 0; i < strides.size(); ++i) layouts_[i].matrices.add(each.size, strides[i][each.dim]);
  }
  constexpr Index kTransposedColumns = 64, kLineValues = kCacheLine / sizeof(float);
  column_block_ =
      lesser(columns_, transposes ? greater(kTransposedColumns, round_down(elements / rows_, kLineValues)) : elements);
  row_block_ = elements / column_block_;
  if (row_block_ > kLineValues) row_block_ = round_down(row_block_, kLineValues);
  row_blocks_ = ceil_div(rows_, row_block_);
  column_blocks_ = ceil_div(columns_, column_block_);

  constexpr Index kShortRow = 64;
  const auto joins_freely = [&](const Layout& each) {
    return each.row_stride == 0 || (each.column_stride == 1 && each.row_stride == columns_);
  };
  joins_rows_ =
      rows_ >= lanes &&
      (columns_ < lanes || (columns_ < kShortRow && std::all_of(layouts_.begin(), layouts_.end(), joins_freely)));
}

Tiling::Tile Tiling::tile(Index index) const {
  const Index strip = index / column_blocks_;
  const Index row = strip % row_blocks_ * row_block_, column = index % column_blocks_ * column_block_;
  return {strip / row_blocks_, row, column, lesser(row_block_, rows_ - row), lesser(column_block_, columns_ - column)};
}

Matrix Tiling::part_of(size_t tensor, std::byte* data, DType type, const Tile& tile) const {
  const Layout& layout = layouts_[tensor];
  data += layout.matrices.offset(tile.matrix) * size_of(type);
  return offset({data, type, layout.row_stride, layout.column_stride}, tile.row, tile.column);
}

}  // namespace armops
