#include "ops/convolution/borders_int8.h"

#include <cstring>
#include <utility>

#include "core/scratch.h"
#include "ops/convolution/direct.h"
#include "ops/product/formats/int8.h"

namespace armops {
namespace {

constexpr Index kSide = 3;
// Narrower images would leave too few pixels in a row to fill a tile, and wider ones gain nothing.
constexpr Index kMinColumns = 6, kMaxColumns = 2 * tuning::kConvolutionRows / kTileRows;

enum Border { kTop, kBottom, kLeft, kRight, kNoBorder };

// Some of the kernel's rows and columns. Each row's pixels are adjacent, so they make one segment.
struct KernelPart {
  Range rows, columns;
};
// What a pixel multiplies, and what it skips, by its border.
constexpr KernelPart kMultiplied[] = {
    {{1, 3}, {0, 3}}, {{0, 2}, {0, 3}}, {{0, 3}, {1, 3}}, {{0, 3}, {0, 2}}, {{0, 3}, {0, 3}}};
constexpr KernelPart kSkipped[] = {{{0, 1}, {0, 3}}, {{2, 3}, {0, 3}}, {{0, 3}, {0, 1}}, {{0, 3}, {2, 3}}};

Int8Product product_over(const KernelPart& part, const ConvArgs& conv, const std::byte* panels) {
  const Index inputs = conv.geometry.group_inputs;
  Int8Product product{};
  product.segments = length(part.rows);
  product.depth = length(part.columns) * inputs;
  product.b = panels + (part.rows.begin * kSide + part.columns.begin) * inputs * kPanel;
  product.panel_bytes = conv.layout.panel_bytes();
  product.skipped_bytes = (kSide * inputs - product.depth) * kPanel;
  return product;
}

// The outputs along an axis whose taps are all inside the image.
Range inside_of(const Axis& axis) {
  return {axis.padding > 0, axis.output - (axis.start(axis.output - 1) + kSide > axis.input)};
}

// Pixels of one border, or of none, that are evenly spaced: part of a row or of a column.
struct Run {
  Border border;
  Index image, top, left, count;
  const void** pointers;

  bool is_column() const { return border == kLeft || border == kRight; }
};

Index max_rows(const Geometry& g) { return lesser(g.batch * g.y.output, tuning::kConvolutionRows / g.x.output); }

struct Buffers {
  Index padding, runs, pointers, strip, total;

  Buffers(const Kernels& kernels, const Geometry& g) {
    Offsets offsets;
    padding = offsets.take(kSide * g.group_inputs);
    runs = offsets.take(3 * max_rows(g) * sizeof(Run));
    pointers = offsets.take(kSide * max_rows(g) * g.x.output * sizeof(void*));
    strip = offsets.take(tuning::int8_strip_bytes(kernels.caches));
    total = offsets.total();
  }
};

// Some rows of the output, which are numbered through all images.
class Block {
 public:
  Block(const Kernels& kernels, const ConvArgs& conv, Range rows, std::byte* scratch)
      : kernels_(kernels),
        conv_(conv),
        g_(conv.geometry),
        buffers_(kernels, g_),
        scratch_(scratch),
        runs_(buffer_at<Run>(scratch, buffers_.runs)),
        next_pointers_(buffer_at<const void*>(scratch, buffers_.pointers)) {
    std::memset(scratch + buffers_.padding, conv.padding, kSide * g_.group_inputs);
    const Range down = inside_of(g_.y), across = inside_of(g_.x);
    for (Index image = rows.begin / g_.y.output; image * g_.y.output < rows.end; ++image) {
      const Range own{greater(0, rows.begin - image * g_.y.output),
                      lesser(g_.y.output, rows.end - image * g_.y.output)};
      for (Index y = own.begin; y < own.end; ++y)
        add_run(y < down.begin ? kTop : y < down.end ? kNoBorder : kBottom, image, y, across.begin, length(across));
      if (across.begin > 0) add_run(kLeft, image, own.begin, 0, length(own));
      if (across.end < g_.x.output) add_run(kRight, image, own.begin, across.end, length(own));
    }
  }

  // Every run meets those columns' weights while they are in cache. Meanwhile they share prefetching the next as many.
  void multiply(Range columns, bool has_more) const {
    const Int8Constants& constants = Int8Constants::in(conv_.precomputed);
    const Index column_bytes = conv_.layout.panel_bytes() / kPanel, block_bytes = length(columns) * column_bytes;
    const std::byte* panels = conv_.panels + columns.begin * column_bytes;
    Index prefetched = has_more ? 0 : block_bytes;
    for (const Run& run : std::span(runs_, run_count_)) {
      Int8Product product = product_over(kMultiplied[run.border], conv_, panels);
      product.a = run.pointers;
      product.pointer_stride = product.rows = run.count;
      product.columns = length(columns);
      product.offsets = (run.border == kNoBorder ? constants.sums.offsets : offsets_of(run.border)) + columns.begin;
      if (prefetched < block_bytes) product.next_b = panels + block_bytes + prefetched;
      prefetched +=
          ceil_div(run.count, kTileRows) * product.segments * product.depth * product.columns / kTilesToPrefetch;
      const auto first_of = [&](const Image& image) { return image.at(run.image, run.top, run.left, columns.begin); };
      const auto stride_of = [&](const Image& image) { return run.is_column() ? image.y : image.x; };
      multiply_in_place(kernels_, product,
                        {.requantization = &constants.requantization,
                         .first_channel = columns.begin,
                         .data = first_of(conv_.output),
                         .stride = stride_of(conv_.output),
                         .residual = conv_.has_residual ? first_of(conv_.residual) : nullptr,
                         .residual_stride = stride_of(conv_.residual),
                         .row_scales = nullptr,
                         .activation = conv_.epilogue.activation},
                        buffer_at<int32_t>(scratch_, buffers_.strip));
    }
  }

 private:
  static constexpr Index kTilesToPrefetch = 4;  // Each fetches a line for every four that it reads.

  const int32_t* offsets_of(Border border) const {
    return reinterpret_cast<const int32_t*>(conv_.transformed) + Index{border} * conv_.layout.padded_outputs();
  }

  void add_run(Border border, Index image, Index top, Index left, Index count) {
    const Run& run = runs_[run_count_++] = {border, image, top, left, count, next_pointers_};
    const KernelPart& part = kMultiplied[border];
    const Image& input = conv_.input;
    const std::byte* first_row = input.at(image, 0, g_.x.start(left) + part.columns.begin);
    for (Index tap = part.rows.begin; tap < part.rows.end; ++tap, next_pointers_ += count) {
      const Index y = g_.y.start(top) + tap;
      if (!run.is_column()) {
        point_evenly(next_pointers_, count, first_row + y * input.y, g_.x.stride * input.x);
        continue;
      }
      // A corner is part of its column, and multiplies the padding above or below it.
      for (Index i = 0, row = y; i < count; ++i, row += g_.y.stride)
        next_pointers_[i] = row >= 0 && row < g_.y.input ? first_row + row * input.y : scratch_ + buffers_.padding;
    }
  }

  const Kernels& kernels_;
  const ConvArgs& conv_;
  const Geometry& g_;
  const Buffers buffers_;
  std::byte* const scratch_;
  Run* const runs_;
  Index run_count_ = 0;
  const void** next_pointers_;
};

double cycles(const Kernels& kernels, const Geometry& g, DType type, Form form) {
  return kDirectAlgorithm.cycles(kernels, g, type, form);
}

Index scratch_bytes(const Kernels& kernels, const ConvArgs& conv) { return Buffers(kernels, conv.geometry).total; }

Split split(const Kernels&, const ConvArgs& conv, Index threads) {
  const Geometry& g = conv.geometry;
  Overheads overheads = conv.product->overheads();
  overheads.rows /= double(g.x.output);
  return split_work(g.batch * g.y.output, conv.layout.panels(), max_rows(g), threads, overheads);
}

bool run(const Kernels& kernels, const ConvArgs& conv, const Split& split, const Team& team) {
  const Index step = int8_block_columns(kernels, conv.layout.depth);
  team.run(split.tasks(), [&](Index task, std::byte* scratch) {
    const Block block(kernels, conv, split.rows_of(task), scratch);
    const Range panels = split.units_of(task);
    const Index end = lesser(conv.geometry.group_outputs, panels.end * kPanel);
    for (Index first = panels.begin * kPanel; first < end; first += step)
      block.multiply({first, lesser(end, first + step)}, first + step < end);
  });
  return true;
}

}  // namespace

const ConvAlgorithm kBordersAlgorithm{nullptr, cycles, nullptr, scratch_bytes, split, run};

bool skips_borders(const Kernels& kernels, const ConvArgs& conv) {
  const Geometry& g = conv.geometry;
  // No pixel is on two opposite borders, and none skips more than one tap.
  const auto suits = [](const Axis& axis) {
    return axis.kernel == kSide && axis.dilation == 1 && axis.input > 1 && axis.padding >= 0 && axis.padding <= 1 &&
           axis.start(axis.output - 1) + 1 < axis.input;
  };
  const bool reads_in_place = !kernels.int8->packing && conv.input.type == kernels.int8->gemm.operands &&
                              conv.input.c == 1 && conv.input.x == g.group_inputs && g.group_inputs % kPanel == 0;
  const bool writes_in_place = conv.output.c == 1 && (!conv.has_residual || conv.residual.c == 1);
  return reads_in_place && writes_in_place && g.groups == 1 && g.is_2d() && suits(g.y) && suits(g.x) &&
         g.x.is_padded() && g.x.output >= kMinColumns && g.x.output <= kMaxColumns;
}

Index border_offsets_bytes(const PanelLayout& layout) {
  return std::size(kSkipped) * layout.padded_outputs() * sizeof(int32_t);
}

void make_border_offsets(const Kernels& kernels, const ConvArgs& conv, const std::byte* panels,
                         const std::byte* precomputed, std::byte* offsets) {
  const std::vector<uint8_t> padding(kSide * conv.geometry.group_inputs, conv.padding);
  const void* const row = padding.data();
  const Index outputs = conv.layout.padded_outputs();
  int32_t* sums = buffer_at<int32_t>(offsets, 0);
  for (const KernelPart& part : kSkipped) {
    Int8Product product = product_over(part, conv, panels);
    product.a = &row;
    product.rows = 1;
    product.columns = outputs;
    product.offsets = Int8Constants::in(precomputed).sums.offsets;
    kernels.int8->in_place.sum(product, std::exchange(sums, sums + outputs), outputs);
  }
}

}  // namespace armops
