#include "winograd/winograd.h"

#include "conv/direct.h"
#include "core/scratch.h"
#include "elementwise/finish.h"
#include "gemm/multiply.h"

namespace armops {
namespace {

constexpr Index kCacheBytes = 832 * kKiB;  // What can be counted on, of an L2 of 1 MiB.
constexpr Index kMaxBlockBytes = 2304 * kKiB;

// A slot holds one point of every tile in the block. Transformed inputs start one slot along, and each point's
// products take the slot that the point before has finished with. That halves the memory that must stay in cache.
Index slot_bytes(Index tiles, Index inputs, Index outputs, DType type) {
  // An odd count of lines spreads a tile's points over the cache's sets.
  return round_up(tiles * round_up(greater(inputs, outputs), kPanel) * size_of(type), 2 * kCacheLine) + kCacheLine;
}

class Block {
 public:
  Block(const Kernels& kernels, const Arithmetic& arithmetic, const Convolution& conv, int tile, const TileList& tiles,
        Index group, Range columns, std::byte* scratch)
      : kernels_(kernels),
        arithmetic_(arithmetic),
        conv_(conv),
        g_(conv.geometry),
        transforms_(arithmetic.winograd[tile]),
        tile_(kWinogradTiles[tile]),
        grid_(g_, tile_),
        is_vertical_(g_.x.kernel == 1),
        tiles_(tiles),
        group_(group),
        columns_(columns),
        size_(size_of(arithmetic.type)),
        inputs_(round_up(g_.group_inputs, kPanel)),
        outputs_(round_up(length(columns), kPanel)),
        slot_(slot_bytes(tiles.count(), inputs_, outputs_, arithmetic.type)),
        slots_(scratch) {}

  void transform_inputs() const {
    const Image& input = conv_.input;
    WinogradInputArgs args{};
    args.row_stride = input.y;
    args.column_stride = is_vertical_ ? input.y : input.x;
    args.channels = g_.group_inputs;
    args.point_stride = slot_ / size_;
    for (Index i = 0; i < tiles_.count(); ++i) {
      const Index y = g_.y.start(tiles_[i].rows.begin), x = g_.x.start(tiles_[i].columns.begin);
      const Range rows = steps_inside(y, 1, grid_.height + g_.y.kernel - 1, g_.y.input);
      const Range columns = steps_inside(x, 1, grid_.width + g_.x.kernel - 1, g_.x.input);
      args.image = input.at(tiles_[i].image, greater(y, 0), greater(x, 0), group_ * g_.group_inputs);
      args.rows = is_vertical_ ? columns : rows;
      args.columns = is_vertical_ ? rows : columns;
      args.transformed = slots_ + slot_ + i * inputs_ * size_;
      transforms_.input(args);
    }
  }

  void multiply_points() const {
    const void* rows[kMaxTiles];
    for (Index i = 0; i < tiles_.count(); ++i) rows[i] = slots_ + slot_ + i * inputs_ * size_;
    const Index points = points_of(tile_), panel_bytes = g_.group_inputs * kPanel * size_;
    const Index point_bytes = conv_.layout.group_panels() * panel_bytes;
    const std::byte* weights =
        conv_.transformed + group_ * points * point_bytes + columns_.begin / kPanel * panel_bytes;
    GemmArgs args{};
    args.columns = round_up(length(columns_), arithmetic_.lanes);
    args.segments = 1;
    args.depth = g_.group_inputs;
    args.panel_stride = g_.group_inputs * kPanel;
    args.b_row_stride = kPanel;
    args.c_stride = outputs_;
    for (int point = 0; point < points; ++point) {
      const Range tiles = tiles_.needing(point);
      if (!length(tiles)) continue;
      args.a = rows + tiles.begin;
      args.rows = length(tiles);
      args.a_offset = point * slot_ / size_;
      args.b = weights + point * point_bytes;
      args.next_b = weights + (point + 1) % points * point_bytes;
      args.c = slots_ + point * slot_ + tiles.begin * outputs_ * size_;
      multiply(kernels_, arithmetic_, args, {});
    }
  }

  // Without scratch for repairs, returns whether none was needed.
  bool transform_outputs(std::byte* repair_scratch) const {
    const Image& output = conv_.output;
    const Index channel = group_ * g_.group_outputs + columns_.begin;
    const Index panel = group_ * conv_.layout.group_panels() + columns_.begin / kPanel;
    WinogradOutputArgs args{};
    args.point_stride = slot_ / size_;
    args.channels = length(columns_);
    args.bias = conv_.bias + panel * kPanel * size_;
    args.row_stride = output.y;
    args.column_stride = is_vertical_ ? output.y : output.x;
    args.clamp = clamp_of(conv_.activation);
    bool all_finite = true;
    for (Index i = 0; i < tiles_.count(); ++i) {
      const Tile& tile = tiles_[i];
      const Index image = tile.image, top = tile.rows.begin, left = tile.columns.begin;
      const Index rows = length(tile.rows), columns = length(tile.columns);
      args.products = slots_ + i * outputs_ * size_;
      args.output = output.at(image, top, left, channel);
      args.residual = conv_.has_residual ? conv_.residual.at(image, top, left, channel) : nullptr;
      args.rows = is_vertical_ ? columns : rows;
      args.columns = is_vertical_ ? rows : columns;
      const bool finite = transforms_.output(args);
      all_finite &= finite;
      for (Index y = top; y < top + rows && !(finite && is_clamp(conv_.activation)); ++y) {
        if (finite) {
          finish(kernels_, output.type,
                 {output.at(image, y, left, channel), output.x, columns, args.channels, conv_.activation});
        } else if (repair_scratch) {
          const Index pixel = (image * g_.y.output + y) * g_.x.output + left;
          run_direct_block(kernels_, conv_, {pixel, pixel + columns}, {panel, panel + outputs_ / kPanel},
                           repair_scratch);
        }
      }
    }
    return all_finite || repair_scratch;
  }

 private:
  const Kernels& kernels_;
  const Arithmetic& arithmetic_;
  const Convolution& conv_;
  const Geometry& g_;
  const WinogradKernels& transforms_;
  const WinogradTile tile_;
  const Grid grid_;
  const bool is_vertical_;
  const TileList& tiles_;
  const Index group_;
  const Range columns_;
  const Index size_, inputs_, outputs_, slot_;
  std::byte* const slots_;
};

Index tile_count(const Geometry& g, int tile) {
  const Grid grid(g, kWinogradTiles[tile]);
  return g.batch * grid.rows * grid.columns;
}

}  // namespace

Index winograd_block_tiles(const Geometry& g, WinogradTile tile, DType type) {
  const Index points = points_of(tile), size = size_of(type);
  const Index tile_bytes = (points + 1) * round_up(greater(g.group_inputs, g.group_outputs), kPanel) * size;
  const Index weight_bytes = points * g.group_inputs * round_up(g.group_outputs, kPanel) * size;
  // If the weights fit in cache beside a block, they stay there. If not, they stream past once for each block, and
  // when they are much larger than the cache, fewer passes matter more than keeping the block there.
  const Index beside_weights = (kCacheBytes - weight_bytes) / tile_bytes;
  if (beside_weights >= 2 * kTileRows) return lesser(round_down(beside_weights, kTileRows), 4 * kTileRows);
  const Index budget = within(weight_bytes / 2, kCacheBytes * 2 / 3, kMaxBlockBytes);
  return within(greater(budget / tile_bytes, lesser(3 * kTileRows, kMaxBlockBytes / tile_bytes)), 1, kMaxTiles);
}

Split split_winograd(const Convolution& conv, int tile, Index threads) {
  const Index block = winograd_block_tiles(conv.geometry, kWinogradTiles[tile], conv.input.type);
  return split_work(tile_count(conv.geometry, tile), conv.layout.panels(), block, threads, {6, 1});
}

Index winograd_scratch_bytes(const Kernels& kernels, const Convolution& conv, int tile) {
  const Geometry& g = conv.geometry;
  const Index tiles = lesser(tile_count(g, tile), winograd_block_tiles(g, kWinogradTiles[tile], conv.input.type));
  const Index slots = points_of(kWinogradTiles[tile]) + 1;
  return direct_scratch_bytes(kernels, conv) +
         slots * slot_bytes(tiles, g.group_inputs, g.group_outputs, conv.input.type);
}

bool run_winograd(const Kernels& kernels, const Arithmetic& arithmetic, const Convolution& conv, int tile,
                  const Team& team) {
  const Split split = split_winograd(conv, tile, team.size);
  const Index repair_bytes = direct_scratch_bytes(kernels, conv);
  std::atomic<bool> complete = true;
  team.run(split.tasks(), [&](Index task, std::byte* scratch) {
    const TileList tiles(conv.geometry, kWinogradTiles[tile], split.rows_of(task));
    conv.layout.for_each_group(split.units_of(task), [&](Index group, Range columns, Index) {
      const Block block(kernels, arithmetic, conv, tile, tiles, group, columns, scratch + repair_bytes);
      block.transform_inputs();
      block.multiply_points();
      if (!block.transform_outputs(arithmetic.type == DType::kFloat32 ? scratch : nullptr)) complete = false;
    });
  });
  return complete;
}

}  // namespace armops
