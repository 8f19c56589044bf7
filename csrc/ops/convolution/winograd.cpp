// Winograd convolution, with its three stages fused over a block of tiles that stays in cache. Strides and dilations
// are one.
#include <algorithm>
#include <cstring>

#include "core/scratch.h"
#include "kernels/winograd/weight_columns.h"
#include "ops/convolution/direct.h"
#include "ops/convolution/winograd_repair.h"
#include "ops/product/multiply.h"

namespace armops {
namespace {

// A slot holds one point of every tile in the block. Transformed inputs start one slot along, and each point's
// products take the slot that the point before has finished with. That halves the memory that must stay in cache.
Index slot_bytes(Index tiles, Index inputs, Index outputs, DType type) {
  // An odd count of lines spreads a tile's points over the cache's sets.
  return round_up(tiles * round_up(greater(inputs, outputs), kPanel) * size_of(type), 2 * kCacheLine) + kCacheLine;
}

// A transient form takes some outputs through all of the points, and then the next. So no product takes an input's
// slot.
Index leading_slots(Form form) { return form.is_transient ? points_of(kWinogradTiles[form.tile]) : 1; }

// It makes weights for this many outputs and one column of points at a time, which keeps them in L2.
Index transient_outputs(const GemmKernel& kernel) { return round_up(kernel.tile_columns, kPanel); }

class Block {
 public:
  Block(const Kernels& kernels, const ConvArgs& conv, const TileList& tiles, Index group, Range columns,
        std::byte* scratch)
      : kernels_(kernels),
        arithmetic_(arithmetic_of(kernels, conv.use)),
        conv_(conv),
        g_(conv.geometry),
        transforms_(arithmetic_.winograd.tiles[conv.use.tile]),
        tile_(kWinogradTiles[conv.use.tile]),
        grid_(g_, tile_),
        is_vertical_(g_.x.kernel == 1),
        tiles_(tiles),
        group_(group),
        columns_(columns),
        size_(size_of(arithmetic_.type())),
        plane_inputs_(g_.plane_inputs()),
        inputs_(round_up(g_.group_inputs, kPanel)),
        outputs_(round_up(length(columns), kPanel)),
        slot_(slot_bytes(tiles.count(), inputs_, outputs_, arithmetic_.type())),
        point_stride_(slot_ / size_),
        slots_(scratch),
        first_inputs_(scratch + leading_slots(conv.use) * slot_) {}

  void transform_inputs() {
    for (Index i = 0; i < tiles_.count(); ++i) {
      for_each_plane(i, [&](const WinogradInputArgs& args) { transforms_.input(args, energies_[i]); });
    }
  }

  void multiply_points() const {
    const void* rows[kMaxTiles];
    for (Index i = 0; i < tiles_.count(); ++i) rows[i] = first_inputs_ + i * inputs_ * size_;
    if (conv_.use.is_transient) return make_weights_and_multiply(rows);
    const Index points = points_of(tile_), point_bytes = conv_.layout.group_panels() * panel_bytes();
    const std::byte* weights =
        conv_.transformed + group_ * points * point_bytes + columns_.begin / kPanel * panel_bytes();
    for (int point = 0; point < points; ++point) {
      clear_skipped_products(point);
      multiply_point(rows, point, {0, length(columns_)}, weights + point * point_bytes,
                     weights + (point + 1) % points * point_bytes);
    }
  }

  // Returns false if the outputs must be made again in float32.
  bool transform_outputs(std::byte* repair_scratch) const {
    const Image &output = conv_.output, &residual = conv_.residual;
    const Epilogue& epilogue = conv_.epilogue;
    const Index channel = group_ * g_.group_outputs + columns_.begin;
    const Index panel = group_ * conv_.layout.group_panels() + columns_.begin / kPanel;
    WinogradOutputArgs args{};
    args.point_stride = point_stride_;
    args.channels = length(columns_);
    args.bias = conv_.bias + panel * kPanel * size_;
    args.row_stride = output.y;
    args.column_stride = is_vertical_ ? output.y : output.x;
    args.residual_row_stride = residual.y;
    args.residual_column_stride = is_vertical_ ? residual.y : residual.x;
    args.clamp = epilogue.kernel_clamp();
    bool is_finite[kMaxTiles];
    for (Index i = 0; i < tiles_.count(); ++i) {
      const Tile& tile = tiles_[i];
      const Index image = tile.image, top = tile.rows.begin, left = tile.columns.begin;
      const Index rows = length(tile.rows), columns = length(tile.columns);
      args.products = slots_ + i * outputs_ * size_;
      args.output = output.at(image, top, left, channel);
      args.residual =
          conv_.has_residual && epilogue.kernel_adds_residual() ? residual.at(image, top, left, channel) : nullptr;
      args.rows = is_vertical_ ? columns : rows;
      args.columns = is_vertical_ ? rows : columns;
      is_finite[i] = transforms_.output(args);
      if (!is_finite[i] && conv_.use.half) return false;
    }
    if (epilogue.needs_finish()) finish_outputs(channel);
    Repairs repairs(kernels_, conv_, group_, columns_);
    for (Index i = 0; i < tiles_.count(); ++i) {
      if (is_finite[i] && is_surely_even(energies_[i])) continue;
      PixelEnergies pixels = {};
      for_each_plane(i, [&](const WinogradInputArgs& inputs) {
        arithmetic_.winograd.add_pixel_energies(inputs, measuring_scale(energies_[i]), pixels);
      });
      repairs.inspect(tiles_[i], pixels, is_finite[i]);
    }
    return repairs.finish(slots_, repair_scratch);
  }

 private:
  // Of one point's weights.
  Index panel_bytes() const { return g_.group_inputs * kPanel * size_; }

  // `columns` count from the block's first.
  void multiply_point(const void* const* rows, int point, Range columns, const std::byte* weights,
                      const std::byte* next_weights) const {
    const Range tiles = tiles_.needing(point);
    if (!length(tiles)) return;
    GemmArgs args{};
    args.a = rows + tiles.begin;
    args.a_offset = point * point_stride_;
    args.rows = length(tiles);
    args.columns = round_up(length(columns), arithmetic_.gemm.lanes);
    args.segments = 1;
    args.depth = g_.group_inputs;
    args.b = weights;
    args.next_b = next_weights;
    args.panel_stride = g_.group_inputs * kPanel;
    args.b_row_stride = kPanel;
    args.c = slots_ + point * slot_ + (tiles.begin * outputs_ + columns.begin) * size_;
    args.c_stride = outputs_;
    multiply(kernels_, arithmetic_.gemm, args, {});
  }

  // The weights take the memory after the last slot.
  void make_weights_and_multiply(const void* const* rows) const {
    for (int point = 0; point < points_of(tile_); ++point) clear_skipped_products(point);
    const auto transform = kernels_for<WinogradWeightColumns>(kernels_.vectors).transform;
    const PanelLayout& layout = conv_.layout;
    const Index step = transient_outputs(arithmetic_.gemm), tap_size = g_.group_inputs * kPanel;
    const int column_points = points_of(tile_) / side_of(tile_);
    const Matrix weights{first_inputs_ + points_of(tile_) * slot_, arithmetic_.type(), step / kPanel * tap_size, 1};
    std::byte* const first_panel = const_cast<std::byte*>(conv_.panels) +
                                   (group_ * layout.group_panels() + columns_.begin / kPanel) * layout.panel_bytes();
    const auto taps_of = [&](Index output) {
      return Matrix{first_panel + output / kPanel * layout.panel_bytes(), layout.type, tap_size, 1};
    };
    for (Index first = 0; first < length(columns_); first += step) {
      const Range columns{first, lesser(length(columns_), first + step)};
      for (int point = 0; point < points_of(tile_); ++point) {
        for (Index output = first; output < columns.end && point % column_points == 0; output += kPanel) {
          transform(conv_.use.tile, point / column_points, taps_of(output), tap_size,
                    offset(weights, 0, (output - first) * g_.group_inputs));
        }
        // The last products each prefetch a tap of the next outputs.
        const Index tap = point - (points_of(tile_) - g_.taps());
        const bool prefetches = tap >= 0 && columns.end < length(columns_);
        multiply_point(rows, point, columns, offset(weights, point % column_points, 0).data,
                       prefetches ? offset(taps_of(columns.end), tap, 0).data : nullptr);
      }
    }
  }

  // A tile's own rows are too short to repay a call for each.
  void finish_outputs(Index channel) const {
    const Index width = g_.x.output;
    const auto finish = [&](Index first, Index end) {
      conv_.for_each_output_run({first, end}, {channel, channel + length(columns_)},
                                [&](Range, const OutputBlock& block) { conv_.epilogue.finish(kernels_, block); });
    };
    for (const Tile& strip : tiles_.strips()) {
      const Index top = (strip.image * g_.y.output + strip.rows.begin) * width;
      if (length(strip.columns) == width) {
        finish(top, top + length(strip.rows) * width);
        continue;
      }
      for (Index y = 0; y < length(strip.rows); ++y)
        finish(top + y * width + strip.columns.begin, top + y * width + strip.columns.end);
    }
  }

  // Calls visit(the inputs of tile i) for each z tap.
  template <class Visit>
  void for_each_plane(Index i, Visit visit) const {
    const Image& input = conv_.input;
    const Index y = g_.y.start(tiles_[i].rows.begin), x = g_.x.start(tiles_[i].columns.begin);
    const Range rows = steps_inside(y, 1, grid_.height + g_.y.kernel - 1, g_.y.input);
    const Range columns = steps_inside(x, 1, grid_.width + g_.x.kernel - 1, g_.x.input);
    WinogradInputArgs args{};
    args.row_stride = input.y;
    args.column_stride = is_vertical_ ? input.y : input.x;
    args.columns = is_vertical_ ? rows : columns;
    args.channels = plane_inputs_;
    args.point_stride = point_stride_;
    for (Index tap = 0; tap < g_.z.kernel; ++tap) {
      const Index plane = g_.input_plane(tiles_[i].image, tap);
      args.image = input.at(greater(plane, 0), greater(y, 0), greater(x, 0), group_ * args.channels);
      args.rows = plane < 0 ? Range{0, 0} : is_vertical_ ? columns : rows;
      args.transformed = first_inputs_ + (i * inputs_ + tap * args.channels) * size_;
      visit(args);
    }
  }

  // For tiles that skip the point. No output uses what lies there, but in half precision it could raise an overflow.
  void clear_skipped_products(int point) const {
    if (!conv_.use.half) return;
    const Range needing = tiles_.needing(point);
    for (const Range tiles : {Range{0, needing.begin}, Range{needing.end, tiles_.count()}})
      std::memset(slots_ + point * slot_ + tiles.begin * outputs_ * size_, 0, length(tiles) * outputs_ * size_);
  }

  const Kernels& kernels_;
  const Arithmetic& arithmetic_;
  const ConvArgs& conv_;
  const Geometry& g_;
  const WinogradTransforms& transforms_;
  const WinogradTile tile_;
  const Grid grid_;
  const bool is_vertical_;
  const TileList& tiles_;
  const Index group_;
  const Range columns_;
  const Index size_, plane_inputs_, inputs_, outputs_, slot_, point_stride_;
  std::byte *const slots_, *const first_inputs_;
  TileEnergy energies_[kMaxTiles];
};

Index tile_count(const Geometry& g, int tile) {
  const Grid grid(g, kWinogradTiles[tile]);
  return g.batch * grid.rows * grid.columns;
}

// The most tiles that share one pass over the weights.
Index block_tiles(const Kernels& kernels, const Geometry& g, Form form) {
  const Index points = points_of(kWinogradTiles[form.tile]), size = size_of(form.transformed_type());
  const Index tile_bytes = (points + 1) * round_up(greater(g.group_inputs, g.group_outputs), kPanel) * size;
  const Index weight_bytes = points * g.group_inputs * round_up(g.group_outputs, kPanel) * size;
  const Index cache = tuning::usable_l2(kernels.caches), most = tuning::kMaxWinogradBlockBytes;
  // If the weights fit in cache beside a block, they stay there. If not, they stream past once for each block, and
  // when they are much larger than the cache, fewer passes matter more than keeping the block there.
  const Index beside_weights = lesser(cache - weight_bytes, most) / tile_bytes;
  if (beside_weights >= 2 * kTileRows) return lesser(round_down(beside_weights, kTileRows), 4 * kTileRows);
  const Index budget = lesser(greater(weight_bytes / 2, cache * 2 / 3), most);
  return within(greater(budget / tile_bytes, lesser(3 * kTileRows, most / tile_bytes)), 1, kMaxTiles);
}

bool suits(const Filter& f, Form form) {
  if (form.tile >= kWinogradTileCount || !is_float(f.type)) return false;
  const WinogradTile tile = kWinogradTiles[form.tile];
  return greater(f.height, f.width) == tile.taps && lesser(f.height, f.width) == (tile.axes == 2 ? tile.taps : 1) &&
         (form.half ? side_of(tile) <= kMaxHalfSide : form.packing == Packing::kFloat32);
}

double cycles(const Kernels& kernels, const Geometry& g, DType, Form form) {
  const WinogradTile tile = kWinogradTiles[form.tile];
  const GemmKernel& kernel = arithmetic_of(kernels, form).gemm;
  const auto tiles_along = [&](const Axis& axis) {
    const Index phases = lesser(axis.phases(), axis.output);
    return double(phases * ceil_div(ceil_div(axis.output, phases), tile_extent(tile, axis)));
  };
  const auto products_along = [&](const Axis& axis) {
    const double tiles = tiles_along(axis), missing = tiles * double(tile_extent(tile, axis)) - double(axis.output);
    return axis.kernel == 1 ? tiles : tiles * side_of(tile) - std::min(tiles, missing);
  };
  const double tiles = double(g.batch) * tiles_along(g.y) * tiles_along(g.x);
  const double points = points_of(tile) * double(g.groups);
  const double products = double(g.batch) * products_along(g.y) * products_along(g.x) / points_of(tile);
  const double weights = points * double(g.group_inputs) * double(round_up(g.group_outputs, kernel.lanes));
  const double vectors = double(ceil_div(g.group_inputs, kernel.lanes) + ceil_div(g.group_outputs, kernel.lanes));
  const double passes = std::max(1., tiles / double(block_tiles(kernels, g, form)));
  const double transforms = tiles * points * vectors * tuning::winograd_transform_cycles(kernel.lanes);
  // Making one vector of weights, as measured on 256 and 512 channels with AVX2.
  constexpr double kTransientCycles = 4;
  const double preparing =
      form.is_transient ? kTransientCycles * passes * weights / double(kernels.single->gemm.lanes) : 0;
  return with_weight_traffic(kernels.caches,
                             slowdown_of(kernel, g.group_outputs) * products * weights / kernel.macs_per_cycle,
                             weights * double(size_of(kernel.sums)), passes) +
         transforms + tuning::kWinogradCallCycles * points * passes + preparing;
}

// To [group][point][panel][input][kPanel].
void prepare(const Kernels& kernels, const PreparedPanel& panel) {
  const WinogradTile tile = kWinogradTiles[panel.form.tile];
  const Index panels = panel.layout.group_panels(), tap_size = panel.filter.group_inputs * kPanel;
  const Matrix points{panel.transformed, panel.form.transformed_type(), panels * tap_size, 1};
  kernels.single->winograd.weights(
      tile, {panel.plain.data, panel.plain.type, tap_size, 1}, tap_size,
      offset(points, panel.number / panels * points_of(tile), panel.number % panels * tap_size));
}

Index scratch_bytes(const Kernels& kernels, const ConvArgs& conv) {
  const Geometry& g = conv.geometry;
  const Index tiles = lesser(tile_count(g, conv.use.tile), block_tiles(kernels, g, conv.use));
  const WinogradTile tile = kWinogradTiles[conv.use.tile];
  const Index slots = points_of(tile) + leading_slots(conv.use);
  const Index made_weights =
      points_of(tile) / side_of(tile) * g.group_inputs * transient_outputs(arithmetic_of(kernels, conv.use).gemm);
  return kDirectAlgorithm.scratch_bytes(kernels, conv) +
         (conv.use.is_transient ? made_weights * size_of(conv.input.type) : 0) +
         slots * slot_bytes(tiles, g.group_inputs, g.group_outputs, conv.input.type);
}

Split split(const Kernels& kernels, const ConvArgs& conv, Index threads) {
  return split_work(tile_count(conv.geometry, conv.use.tile), conv.layout.panels(),
                    block_tiles(kernels, conv.geometry, conv.use), threads, {.rows = 6, .units = 1});
}

bool run(const Kernels& kernels, const ConvArgs& conv, const Split& split, const Team& team) {
  const Index repair_bytes = kDirectAlgorithm.scratch_bytes(kernels, conv);
  std::atomic<bool> complete = true;
  team.run(split.tasks(), [&](Index task, std::byte* scratch) {
    const TileList tiles(conv.geometry, kWinogradTiles[conv.use.tile], split.rows_of(task));
    conv.layout.for_each_group(split.units_of(task), [&](Index group, Range columns, Index) {
      Block block(kernels, conv, tiles, group, columns, scratch + repair_bytes);
      block.transform_inputs();
      block.multiply_points();
      if (!block.transform_outputs(scratch)) complete = false;
    });
  });
  return complete;
}

}  // namespace

const ConvAlgorithm kWinogradAlgorithm{suits, cycles, prepare, scratch_bytes, split, run};

}  // namespace armops
