#include "ops/convolution/winograd_int8.h"

#include <cstring>

#include "core/scratch.h"
#include "kernels/integer_winograd/contract.h"
#include "ops/product/formats/int8.h"

namespace armops {
namespace {

constexpr Index kTaps = 9, kMaxSide = 6, kMaxBlockTiles = 11 * kTileRows;
// The products of this many outputs stay in L2 beside a block's inputs, and the sums of this many tiles in L1.
constexpr Index kStripColumns = 64, kRunTiles = 4;
// To transform one channel at one point, and for a direct layer to widen one input at one tap.
constexpr double kInputCycles = 0.2, kOutputCycles = 0.35, kWideningCycles = 0.15;

Index points_for(Index tile) { return (tile + 2) * (tile + 2); }
Index tile_count(const Geometry& g, Index tile) {
  return g.batch * ceil_div(g.y.output, tile) * ceil_div(g.x.output, tile);
}

const IntegerTransforms& transforms_for(const Kernels& kernels, Index tile) {
  const IntegerWinogradKernels& all = kernels_for<IntegerWinogradKernels>(kernels.vectors);
  return tile == 2 ? all.two_by_two : all.four_by_four;
}

// The most tiles that share one pass over the weights.
Index block_tiles(const Kernels& kernels, const Geometry& g, Index tile) {
  const Index tile_bytes = points_for(tile) * (g.group_inputs * sizeof(int16_t) + kStripColumns * sizeof(int32_t));
  const Index fitting = tuning::usable_l2(kernels.caches) * 3 / 4 / tile_bytes;
  return within(round_down(fitting, kTileRows), 3 * kTileRows, kMaxBlockTiles);
}

struct Buffers {
  Index input_stride, product_stride;  // Between points, in elements.
  Index padding, zeros, inputs, products, sums, total;

  Buffers(const Geometry& g, Index tile, Index tiles) {
    // An odd count of lines spreads a tile's points over the cache's sets.
    const auto spread = [](Index bytes) { return round_up(bytes, 2 * kCacheLine) + kCacheLine; };
    input_stride = spread(tiles * g.group_inputs * sizeof(int16_t)) / sizeof(int16_t);
    product_stride = spread(tiles * kStripColumns * sizeof(int32_t)) / sizeof(int32_t);
    Offsets offsets;
    padding = offsets.take(g.group_inputs);
    zeros = offsets.take(kStripColumns * sizeof(int32_t));
    inputs = offsets.take(points_for(tile) * input_stride * sizeof(int16_t));
    products = offsets.take(points_for(tile) * product_stride * sizeof(int32_t));
    sums = offsets.take(kRunTiles * tile * tile * kStripColumns * sizeof(int32_t));
    total = offsets.total();
  }
};

// Some tiles, which are numbered by image, row and column.
class Block {
 public:
  Block(const Kernels& kernels, const ConvArgs& conv, Index tile, Range tiles, std::byte* scratch)
      : kernels_(kernels),
        conv_(conv),
        g_(conv.geometry),
        transforms_(transforms_for(kernels, tile)),
        constants_(Int8Constants::in(conv.precomputed)),
        tile_(tile),
        tiles_(tiles),
        buffers_(g_, tile, length(tiles)),
        scratch_(scratch) {
    std::memset(scratch + buffers_.padding, conv.padding, g_.group_inputs);
    std::memset(scratch + buffers_.zeros, 0, kStripColumns * sizeof(int32_t));
  }

  void transform_inputs() const {
    const Index side = tile_ + 2;
    for (Index i = 0; i < length(tiles_); ++i) {
      const Corner corner = corner_of(i);
      const Index top = g_.y.start(corner.top), left = g_.x.start(corner.left);
      const std::byte* image = conv_.input.at(corner.image, 0, 0);
      const std::byte *pixels[kMaxSide * kMaxSide], **pixel = pixels;
      for (Index y = top; y < top + side; ++y) {
        for (Index x = left; x < left + side; ++x) {
          const bool is_inside = y >= 0 && y < g_.y.input && x >= 0 && x < g_.x.input;
          *pixel++ = is_inside ? image + y * conv_.input.y + x * conv_.input.x : scratch_ + buffers_.padding;
        }
      }
      transforms_.input(pixels, g_.group_inputs, constants_.sums.input_flip, inputs_of(i), buffers_.input_stride);
    }
  }

  void multiply_points(Range columns) const {
    const void* rows[kMaxBlockTiles];
    for (Index i = 0; i < length(tiles_); ++i) rows[i] = inputs_of(i);
    Int8Product product{};
    product.a = rows;
    product.rows = length(tiles_);
    product.columns = round_up(length(columns), kPanel);
    product.segments = 1;
    product.depth = g_.group_inputs * sizeof(int16_t);
    product.panel_bytes = product.depth * kPanel;
    product.offsets = buffer_at<int32_t>(scratch_, buffers_.zeros);
    const std::byte* first = conv_.transformed + columns.begin * product.depth;
    const Index points = points_for(tile_), point_bytes = conv_.layout.group_panels() * product.panel_bytes;
    for (Index point = 0; point < points; ++point) {
      product.a_offset = point * buffers_.input_stride * sizeof(int16_t);
      product.b = first + point * point_bytes;
      product.next_b = point + 1 < points ? product.b + point_bytes : first + product.columns * product.depth;
      kernels_.int8->packing->tiles.sum(product, products_of(0) + point * buffers_.product_stride, kStripColumns);
    }
  }

  void write_outputs(Range columns) const {
    const Index width = round_up(length(columns), kPanel), row_stride = kRunTiles * tile_ * width;
    int32_t* sums = buffer_at<int32_t>(scratch_, buffers_.sums);
    for (Index first = 0, count; first < length(tiles_); first += count) {
      const auto [image, top, left] = corner_of(first);
      count = lesser(lesser(kRunTiles, length(tiles_) - first), ceil_div(g_.x.output - left, tile_));
      for (Index i = 0; i < count; ++i) {
        transforms_.output(products_of(first + i), buffers_.product_stride, width,
                           constants_.sums.offsets + columns.begin, sums + i * tile_ * width, row_stride);
      }
      for (Index y = top; y < lesser(top + tile_, g_.y.output); ++y) {
        write_sums(kernels_, sums + (y - top) * row_stride, width, lesser(count * tile_, g_.x.output - left),
                   length(columns),
                   {.requantization = &constants_.requantization,
                    .first_channel = columns.begin,
                    .data = conv_.output.at(image, y, left, columns.begin),
                    .stride = conv_.output.x,
                    .residual = conv_.has_residual ? conv_.residual.at(image, y, left, columns.begin) : nullptr,
                    .residual_stride = conv_.residual.x,
                    .row_scales = nullptr,
                    .activation = conv_.epilogue.activation});
      }
    }
  }

 private:
  struct Corner {
    Index image, top, left;  // Of its outputs.
  };

  Corner corner_of(Index i) const {
    const Index rows = ceil_div(g_.y.output, tile_), columns = ceil_div(g_.x.output, tile_), number = tiles_.begin + i;
    return {number / columns / rows, number / columns % rows * tile_, number % columns * tile_};
  }
  int16_t* inputs_of(Index i) const { return buffer_at<int16_t>(scratch_, buffers_.inputs) + i * g_.group_inputs; }
  int32_t* products_of(Index i) const { return buffer_at<int32_t>(scratch_, buffers_.products) + i * kStripColumns; }

  const Kernels& kernels_;
  const ConvArgs& conv_;
  const Geometry& g_;
  const IntegerTransforms& transforms_;
  const Int8Constants& constants_;
  const Index tile_;
  const Range tiles_;
  const Buffers buffers_;
  std::byte* const scratch_;
};

template <Index Tile>
double cycles(const Kernels& kernels, const Geometry& g, DType, Form) {
  const double tiles = double(tile_count(g, Tile)), points = double(points_for(Tile));
  const double inputs = double(g.group_inputs), outputs = double(round_up(g.group_outputs, kPanel));
  const double passes = std::max(1., tiles / double(block_tiles(kernels, g, Tile)));
  const double weights = points * inputs * outputs;
  return with_weight_traffic(kernels.caches, tiles * weights / kernels.int8->gemm.macs_per_cycle,
                             weights * sizeof(int16_t), passes) +
         tiles * points * (inputs * kInputCycles + outputs * kOutputCycles) +
         tuning::kWinogradCallCycles * points * passes;
}

template <Index Tile>
Index scratch_bytes(const Kernels& kernels, const ConvArgs& conv) {
  const Geometry& g = conv.geometry;
  return Buffers(g, Tile, lesser(tile_count(g, Tile), block_tiles(kernels, g, Tile))).total;
}

template <Index Tile>
Split split(const Kernels& kernels, const ConvArgs& conv, Index threads) {
  return split_work(tile_count(conv.geometry, Tile), conv.layout.panels(), block_tiles(kernels, conv.geometry, Tile),
                    threads, {.rows = 6, .units = 1});
}

template <Index Tile>
bool run(const Kernels& kernels, const ConvArgs& conv, const Split& split, const Team& team) {
  team.run(split.tasks(), [&](Index task, std::byte* scratch) {
    const Block block(kernels, conv, Tile, split.rows_of(task), scratch);
    block.transform_inputs();
    const Range panels = split.units_of(task);
    const Index end = lesser(conv.geometry.group_outputs, panels.end * kPanel);
    for (Index first = panels.begin * kPanel; first < end; first += kStripColumns) {
      const Range columns{first, lesser(end, first + kStripColumns)};
      block.multiply_points(columns);
      block.write_outputs(columns);
    }
  });
  return true;
}

template <Index Tile>
constexpr IntegerWinograd kWithTile{Tile,
                                    {nullptr, cycles<Tile>, nullptr, scratch_bytes<Tile>, split<Tile>, run<Tile>}};

}  // namespace

Index IntegerWinograd::weight_bytes(const PanelLayout& layout) const {
  return points_for(tile) * (layout.depth / kTaps) * layout.padded_outputs() * sizeof(int16_t);
}

// To [point][panel][pair of inputs][kPanel][2].
void IntegerWinograd::make_weights(const Kernels& kernels, const PanelLayout& layout, const std::byte* panels,
                                   std::byte* transformed) const {
  const Index count = layout.depth / kTaps * kPanel;
  std::vector<int16_t> taps(kTaps * count);
  for (Index panel = 0; panel < layout.panels(); ++panel) {
    kernels.int8->packing->pack_panels(panels + panel * layout.panel_bytes(), layout.panel_bytes(), taps.data());
    transforms_for(kernels, tile)
        .weights(taps.data(), count, buffer_at<int16_t>(transformed, 0) + panel * count, layout.panels() * count);
  }
}

const IntegerWinograd* choose_integer_winograd(const Kernels& kernels, const Geometry& g) {
  // A dot product of bytes takes twice the values, which leaves Winograd's 16-bit ones too little to gain.
  const bool widens = kernels.int8->packing && kernels.int8->packing->expansion == sizeof(int16_t);
  const auto suits = [](const Axis& axis) { return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1; };
  if (!widens || !suits(g.y) || !suits(g.x) || !g.is_2d() || g.groups > 1 || g.group_inputs % kPanel) return nullptr;
  double least = kDirectAlgorithm.cycles(kernels, g, DType::kInt8, {}) +
                 kWideningCycles * double(g.pixels()) * double(kTaps * g.group_inputs);
  const IntegerWinograd* best = nullptr;
  for (const IntegerWinograd* candidate : {&kWithTile<2>, &kWithTile<4>}) {
    if (g.group_inputs > transforms_for(kernels, candidate->tile).max_inputs) continue;
    const double own = candidate->algorithm.cycles(kernels, g, DType::kInt8, {});
    if (own < least) least = own, best = candidate;
  }
  return best;
}

}  // namespace armops
