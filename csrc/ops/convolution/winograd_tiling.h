// How Winograd's tiles cover an image.
#pragma once

#include "ops/convolution/geometry.h"

namespace armops {

constexpr Index kMaxTiles = 64;  // In one block.

// A full tile's height or width, in outputs.
inline Index tile_extent(WinogradTile tile, const Axis& axis) { return axis.kernel == 1 ? 1 : tile.outputs; }

// Tiles share an axis evenly. One that falls short of its full size needs no point at infinity along that axis.
struct Tile {
  Index image;
  Range rows, columns;  // Of outputs.
};

struct Grid {
  Index height, width, rows, columns;  // Of a full tile, in outputs, and of an image, in tiles.

  Grid(const Geometry& g, WinogradTile tile)
      : height(tile_extent(tile, g.y)),
        width(tile_extent(tile, g.x)),
        rows(ceil_div(g.y.output, height)),
        columns(ceil_div(g.x.output, width)) {}
};

// A block's tiles, in an order that keeps those that need any one point together.
class TileList {
 public:
  TileList(const Geometry& g, WinogradTile shape, Range numbers) : shape_(shape) {
    const Grid grid(g, shape);
    Tile tiles[kMaxTiles];
    Kind kinds[kMaxTiles];
    bool present[kKinds] = {};
    const Index narrowest = g.x.output / grid.columns, wider = g.x.output % grid.columns;
    Range columns = share(g.x.output, grid.columns, numbers.begin % grid.columns);
    for (Index i = 0, row = numbers.begin / grid.columns, column = numbers.begin % grid.columns; i < length(numbers);
         ++i, ++column) {
      if (column == grid.columns) column = 0, columns.end = 0, ++row;
      if (i > 0) columns = {columns.end, columns.end + narrowest + (column < wider)};
      if (i == 0 || column == 0)
        strips_[strip_count_++] = {row / grid.rows, share(g.y.output, grid.rows, row % grid.rows), columns};
      Tile& strip = strips_[strip_count_ - 1];
      strip.columns.end = columns.end;
      tiles[i] = {strip.image, strip.rows, columns};
      const bool low = length(tiles[i].rows) < grid.height, narrow = length(tiles[i].columns) < grid.width;
      kinds[i] = shape.axes == 1 ? (low || narrow ? kNarrow : kFull)
                 : narrow        ? (low ? kLowAndNarrow : kNarrow)
                                 : (low ? kLow : kFull);
      present[kinds[i]] = true;
    }
    for (int kind = 0; kind < kKinds; ++kind) {
      for (Index i = 0; i < length(numbers) && present[kind]; ++i) {
        if (kinds[i] == kind) tiles_[count_++] = tiles[i];
      }
      ends_[kind] = count_;
    }
  }

  Index count() const { return count_; }
  const Tile& operator[](Index i) const { return tiles_[i]; }

  // The same outputs, with the tiles that lie side by side joined.
  std::span<const Tile> strips() const { return {strips_, size_t(strip_count_)}; }

  Range needing(int point) const {
    if (ends_[kFull] - ends_[kLow] == count_) return {0, count_};
    const int side = side_of(shape_), point_rows = shape_.axes == 2 ? side : 1;
    const bool last_row = point % point_rows == side - 1, last_column = point / point_rows == side - 1;
    return {last_row ? ends_[kLow] : 0, ends_[last_column ? kFull : last_row ? kNarrow : kLowAndNarrow]};
  }

 private:
  enum Kind { kLow, kFull, kNarrow, kLowAndNarrow, kKinds };

  const WinogradTile shape_;
  Tile tiles_[kMaxTiles], strips_[kMaxTiles];
  Index count_ = 0, strip_count_ = 0, ends_[kKinds];
};

}  // namespace armops
