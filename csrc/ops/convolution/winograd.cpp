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

// Finds one channel of an image's pixels with less arithmetic than `Image` needs, which shows beside a narrow tile.
class Pixels {
 public:
  Pixels(const Image& image, Index channel)
      : image_(image),
        channel_(channel),
        down_(image.y * size_of(image.type)),
        across_(image.x * size_of(image.type)) {}

  std::byte* at(Index plane, Index row, Index column) const {
    if (plane != last_plane_) first_ = image_.at(last_plane_ = plane, 0, 0, channel_);
    return first_ + row * down_ + column * across_;
  }

 private:
  const Image& image_;
  const Index channel_, down_, across_;
  mutable Index last_plane_ = -1;
  mutable std::byte* first_ = nullptr;
};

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
        input_(conv.input, group * g_.plane_inputs()),
        size_(size_of(arithmetic_.type())),
        plane_inputs_(g_.plane_inputs()),
        inputs_(round_up(g_.group_inputs, kPanel)),
        outputs_(round_up(length(columns), kPanel)),
        slot_(slot_bytes(tiles.count(), inputs_, outputs_, arithmetic_.type())),
        point_stride_(slot_ / size_),
        slots_(scratch),
        first_inputs_(scratch + leading_slots(conv.use) * slot_) {}

  void transform_inputs() {
    WinogradInputArgs args = input_args();
    for (Index i = 0; i < tiles_.count(); ++i) for_each_plane(i, args, [&] { transforms_.input(args, energies_[i]); });
  }

  void multiply_points() const {
    const void* rows[kMaxTiles];
    for (Index i = 0; i < tiles_.count(); ++i) rows[i] = first_inputs_ + i * inputs_ * size_;
    if (conv_.use.is_transient) return make_weights_and_multiply(rows);
    const Index points = points_of(tile_), point_stride = conv_.layout.group_panels() * g_.group_inputs * kPanel;
    const Index point_bytes = point_stride * size_;
    const std::byte* weights =
        conv_.transformed + group_ * points * point_bytes + columns_.begin / kPanel * panel_bytes();
    // Points that the same tiles need make a series. The last prefetches the first, for the next block.
    for (int first = 0, end = 1; first < points; first = end++) {
      const Range tiles = tiles_.needing(first);
      const auto needs_the_same = [&](Range other) { return other.begin == tiles.begin && other.end == tiles.end; };
      while (end < points - 1 && needs_the_same(tiles_.needing(end))) ++end;
      if (length(tiles)) {
        GemmArgs args = product_of(rows, first, tiles, {0, length(columns_)});
        args.b = weights + first * point_bytes;
        args.next_b = first + 1 < points ? weights + (first + 1) * point_bytes : weights;
        multiply_series(kernels_, arithmetic_.gemm, args, {end - first, point_stride_, point_stride, point_stride_});
      }
      clear_skipped_products({first, end}, tiles);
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
    const Pixels outputs(output, channel), residuals(residual, channel);
    const bool adds_residual = conv_.has_residual && epilogue.kernel_adds_residual();
    bool is_finite[kMaxTiles];
    for (Index i = 0; i < tiles_.count(); ++i) {
      const Tile& tile = tiles_[i];
      const Index image = tile.image, top = tile.rows.begin, left = tile.columns.begin;
      const Index rows = length(tile.rows), columns = length(tile.columns);
      args.products = slots_ + i * outputs_ * size_;
      args.output = outputs.at(image, top, left);
      if (adds_residual) args.residual = residuals.at(image, top, left);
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
      WinogradInputArgs inputs = input_args();
      for_each_plane(i, inputs,
                     [&] { arithmetic_.winograd.add_pixel_energies(inputs, measuring_scale(energies_[i]), pixels); });
      repairs.inspect(tiles_[i], pixels, is_finite[i]);
    }
    return repairs.finish(slots_, repair_scratch);
  }

 private:
  // Of one point's weights.
  Index panel_bytes() const { return g_.group_inputs * kPanel * size_; }

  // `columns` count from the block's first.
  GemmArgs product_of(const void* const* rows, int point, Range tiles, Range columns) const {
    GemmArgs args{};
    args.a = rows + tiles.begin;
    args.a_offset = point * point_stride_;
    args.rows = length(tiles);
    args.columns = round_up(length(columns), arithmetic_.gemm.lanes);
    args.segments = 1;
    args.depth = g_.group_inputs;
    args.panel_stride = g_.group_inputs * kPanel;
    args.b_row_stride = kPanel;
    args.c = slots_ + point * slot_ + (tiles.begin * outputs_ + columns.begin) * size_;
    args.c_stride = outputs_;
    return args;
  }

  // The weights take the memory after the last slot.
  void make_weights_and_multiply(const void* const* rows) const {
    for (int point = 0; point < points_of(tile_); ++point)
      clear_skipped_products({point, point + 1}, tiles_.needing(point));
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
        // The last products share prefetching the next outputs' taps. Each fetches as many as it has panels.
        const Index tap = (point - (points_of(tile_) - g_.taps())) * (step / kPanel);
        const bool prefetches = tap >= 0 && columns.end < length(columns_);
        GemmArgs args = product_of(rows, point, tiles_.needing(point), columns);
        args.b = offset(weights, point % column_points, 0).data;
        args.next_b = prefetches ? offset(taps_of(columns.end), tap, 0).data : nullptr;
        if (args.rows) multiply(kernels_, arithmetic_.gemm, args, {});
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

  // What all tiles share.
  WinogradInputArgs input_args() const {
    WinogradInputArgs args{};
    args.row_stride = conv_.input.y;
    args.column_stride = is_vertical_ ? conv_.input.y : conv_.input.x;
    args.channels = plane_inputs_;
    args.point_stride = point_stride_;
    return args;
  }

  // For each z tap, points `args` at the inputs of tile i, and calls visit().
  template <class Visit>
  void for_each_plane(Index i, WinogradInputArgs& args, Visit visit) const {
    const Index y = tiles_[i].rows.begin - g_.y.padding, x = tiles_[i].columns.begin - g_.x.padding;
    const auto inside = [](Index first, Index count, Index size) {
      const Index begin = within(-first, 0, count);
      return Range{begin, within(size - first, begin, count)};
    };
    const Range rows = inside(y, grid_.height + g_.y.kernel - 1, g_.y.input);
    const Range columns = inside(x, grid_.width + g_.x.kernel - 1, g_.x.input);
    args.columns = is_vertical_ ? rows : columns;
    std::byte* transformed = first_inputs_ + i * inputs_ * size_;
    for (Index tap = 0; tap < g_.z.kernel; ++tap, transformed += plane_inputs_ * size_) {
      const Index plane = g_.input_plane(tiles_[i].image, tap);
      args.image = input_.at(greater(plane, 0), greater(y, 0), greater(x, 0));
      args.rows = plane < 0 ? Range{0, 0} : is_vertical_ ? columns : rows;
      args.transformed = transformed;
      visit();
    }
  }

  // For tiles that skip the point. No output uses what lies there, but in half precision it could raise an overflow.
  void clear_skipped_products(Range points, Range needing) const {
    if (!conv_.use.half) return;
    for (const Range tiles : {Range{0, needing.begin}, Range{needing.end, tiles_.count()}}) {
      for (Index point = points.begin; point < points.end && length(tiles); ++point)
        std::memset(slots_ + point * slot_ + tiles.begin * outputs_ * size_, 0, length(tiles) * outputs_ * size_);
    }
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
  const Pixels input_;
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
  // Finding a tile, starting its two transforms and judging its energy, for each group.
  constexpr double kTileCycles = 200;
  const double transforms =
      tiles * (points * vectors * tuning::winograd_transform_cycles(kernel.lanes) + double(g.groups) * kTileCycles);
  // Making one vector of weights, as measured on 256 and 512 channels. Wider vectors only wait longer for L2.
  constexpr double kTransientCycles = 4;
  constexpr Index kTransientLanes = 8;
  const double vectors_made = weights / double(lesser(kernels.single->gemm.lanes, kTransientLanes));
  const double preparing = form.is_transient ? kTransientCycles * passes * vectors_made : 0;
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
