// A block's inputs are copied into a padded plane for each channel and each phase of the strides. All of a block's rows
// then make one long row, in which each tap is a fixed offset. The sums between its rows are thrown away.
#include "ops/convolution/thin.h"

#include <cstring>
#include <utility>

#include "core/scratch.h"
#include "kernels/thin/contract.h"
#include "ops/convolution/planes.h"
#include "ops/copy/block.h"
#include "ops/rows.h"

namespace armops {
namespace {

// A block's sums stay in L1.
constexpr Index kMinBlockPixels = 128, kMaxBlockPixels = 2048;
// Fewer pixels than these would not repay a block's start, and shorter rows would not repay their own.
constexpr Index kMinImagePixels = 64, kMinRowPixels = 16;
// A block has this many rows if it can, so that few of those that it copies are border.
constexpr Index kBlockRows = 8, kStemRows = 2;
// These bound the planes' size.
constexpr Index kMaxSpan = 17, kMaxStride = 2, kMaxInputs = 256, kMaxDepth = 4 * kKiB;
// A first layer that writes planes is spared transposing all of its outputs.
constexpr Index kMaxStemInputs = 4, kMaxStemOutputs = 64;
// With more channels, a depthwise layer's last part of a vector costs less than two transposes.
constexpr Index kMaxDepthwiseChannels = 15, kDepthwiseLanes = 8;
// A pass over an image where it lies reads few enough streams for the CPU to prefetch. One over copies is as long as
// keeps its sums accurate.
constexpr Index kStreamedDepth = 8, kCopiedDepth = 64;
// Each multiply-add waits a little for loads, and moving one value into a plane or out of it costs this many.
constexpr double kLoadSlowdown = 1.5, kMovingMacs = 8;

// Rows by columns by channels.
struct Box {
  std::byte* data;
  DType type;
  Index row, column, channel;

  Box at(Index y, Index x) const { return {data + (y * row + x * column) * size_of(type), type, row, column, channel}; }
};

void copy_box(const Kernels& kernels, Box from, Box to, Index rows, Index columns, Index channels) {
  if (channels == 1 || (from.channel != 1 && to.channel != 1)) {
    std::swap(from.row, from.channel);
    std::swap(to.row, to.channel);
    std::swap(rows, channels);
  }
  for (Index y = 0; y < rows; ++y) {
    const auto matrix = [&](const Box& box) { return Matrix{box.at(y, 0).data, box.type, box.column, box.channel}; };
    copy_block(kernels, matrix(from), matrix(to), columns, channels);
  }
}

bool is_pointwise(const Axis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0 && axis.input == axis.output;
}

// How a layer's images are cut into blocks, and where a block lies in a thread's scratch.
struct Blocks {
  Axis down, across;       // Vectors run across.
  bool is_turned = false;  // The image's rows are short, so across is its y.
  bool reads_in_place;
  Index rows, columns, row_blocks, column_blocks;
  Index pitch, plane_size, sums_stride;  // In floats.
  Index offsets, planes, sums, residual, total;

  Blocks(const Kernels& kernels, const ConvArgs& conv) : down(conv.geometry.y), across(conv.geometry.x) {
    const Geometry& g = conv.geometry;
    const bool has_one_tap = is_pointwise(g.y) && is_pointwise(g.x);
    const auto is_seamless = [&](const Image& image) { return image.y == g.x.output * image.x; };
    if (has_one_tap && is_seamless(conv.input) && is_seamless(conv.output) &&
        (!conv.has_residual || is_seamless(conv.residual))) {
      across.input = across.output *= std::exchange(down, {}).output;
    } else if (across.output < kMinRowPixels && down.output > across.output) {
      std::swap(down, across);
      is_turned = true;
    }
    reads_in_place = has_one_tap && conv.input.type == DType::kFloat32 && box_of(conv.input).column == 1 &&
                     across.output >= kMinRowPixels && (down.output == 1 || g.inputs() > kMaxStemInputs);

    const Index input_planes = reads_in_place ? 0 : g.inputs() * phases(down) * phases(across);
    const Index pixel_bytes = (input_planes + g.outputs() * (1 + conv.has_residual)) * Index{sizeof(float)};
    const Index pixels =
        within(tuning::patch_bytes(kernels.caches) / 2 / pixel_bytes, kMinBlockPixels, kMaxBlockPixels);
    // A stem mostly writes, which is faster in long rows.
    const Index min_rows = g.group_outputs > kMaxThinOutputs ? kStemRows : kBlockRows;
    columns = even_block(across.output, pixels / (down.kernel > 1 ? lesser(down.output, min_rows) : 1));
    rows = reads_in_place ? 1 : even_block(down.output, pixels / columns);
    row_blocks = ceil_div(down.output, rows);
    column_blocks = ceil_div(across.output, columns);
    pitch = columns + border(across);
    // An odd count of lines spreads the planes over the cache's sets.
    plane_size = round_up((rows + border(down)) * pitch, 2 * kPanel) + kPanel;
    sums_stride = round_up(rows * pitch, 2 * kPanel) + kPanel;

    Offsets scratch;
    offsets = scratch.take(g.taps() * g.group_inputs * sizeof(Index));
    planes = scratch.take(input_planes * plane_size * sizeof(float));
    sums = scratch.take(g.outputs() * sums_stride * sizeof(float));
    residual = scratch.take(conv.has_residual ? g.outputs() * sums_stride * sizeof(float) : 0);
    total = scratch.total();
  }

  static Index phases(const Axis& axis) { return lesser(axis.stride, axis.span()); }
  static Index border(const Axis& axis) { return (axis.span() - 1) / axis.stride; }

  Box box_of(const Image& image, std::byte* data = nullptr) const {
    return {data, image.type, is_turned ? image.x : image.y, is_turned ? image.y : image.x, image.c};
  }
};

// Makes blocks on one thread.
class Worker {
 public:
  Worker(const Kernels& kernels, const ConvArgs& conv, const Blocks& blocks, std::byte* scratch)
      : kernels_(kernels),
        conv_(conv),
        g_(conv.geometry),
        b_(blocks),
        scratch_(scratch),
        channel_stride_(blocks.reads_in_place ? conv.input.c : blocks.plane_size) {
    Index* offsets = buffer_at<Index>(scratch, b_.offsets);
    for (Index tap = 0; tap < g_.taps(); ++tap) {
      Index y = tap / g_.x.kernel * g_.y.dilation, x = tap % g_.x.kernel * g_.x.dilation;
      if (b_.is_turned) std::swap(y, x);
      const Index first =
          phase_offset(y % b_.down.stride, x % b_.across.stride) + y / b_.down.stride * b_.pitch + x / b_.across.stride;
      for (Index i = 0; i < g_.group_inputs; ++i) *offsets++ = first + i * channel_stride_;
    }
  }

  void run(Index block) const {
    const Index strip = block / b_.column_blocks, image = strip / b_.row_blocks;
    const Index top = strip % b_.row_blocks * b_.rows, left = block % b_.column_blocks * b_.columns;
    const Index rows = lesser(b_.rows, b_.down.output - top), columns = lesser(b_.columns, b_.across.output - left);
    const auto box_of = [&](const Image& whole) { return b_.box_of(whole, whole.at(image, 0, 0)); };
    const Index pixels = (rows - 1) * b_.pitch + columns;

    if (!b_.reads_in_place) fill_planes(box_of(conv_.input), {top, top + rows}, {left, left + columns});
    const std::byte* input = b_.reads_in_place ? box_of(conv_.input).at(top, left).data : scratch_ + b_.planes;
    const Box output = box_of(conv_.output).at(top, left), sums = outputs_at(b_.sums);
    // One row has no sums to throw away, so it is made where it belongs.
    if (rows == 1 && output.type == DType::kFloat32 && output.column == 1 && !conv_.has_residual) {
      multiply(input, output, pixels);
      return finish(output, pixels);
    }
    multiply(input, sums, pixels);
    if (conv_.has_residual) {
      std::memset(scratch_ + b_.residual, 0, b_.total - b_.residual);
      copy_box(kernels_, box_of(conv_.residual).at(top, left), outputs_at(b_.residual), rows, columns, g_.outputs());
    }
    finish(sums, pixels);
    copy_box(kernels_, sums, output, rows, columns, g_.outputs());
  }

 private:
  Index phase_offset(Index y, Index x) const {
    return (y * Blocks::phases(b_.across) + x) * g_.inputs() * b_.plane_size;
  }
  Box outputs_at(Index place) const { return {scratch_ + place, DType::kFloat32, b_.pitch, 1, b_.sums_stride}; }

  void fill_planes(const Box& image, Range rows, Range columns) const {
    const Axis &down = b_.down, &across = b_.across;
    const Index height = length(rows) + Blocks::border(down);
    for (Index y = 0; y < Blocks::phases(down); ++y) {
      for (Index x = 0; x < Blocks::phases(across); ++x) {
        const Index top = down.start(rows.begin) + y, left = across.start(columns.begin) + x;
        const Range inside_rows = steps_inside(top, down.stride, height, down.input);
        const Range inside_columns = steps_inside(left, across.stride, b_.pitch, across.input);
        const Box planes{scratch_ + b_.planes + phase_offset(y, x) * sizeof(float), DType::kFloat32, b_.pitch, 1,
                         b_.plane_size};
        if (length(inside_rows) < height || length(inside_columns) < b_.pitch)
          std::memset(planes.data, 0, g_.inputs() * b_.plane_size * sizeof(float));
        if (!length(inside_rows) || !length(inside_columns)) continue;
        Box from = image.at(top + inside_rows.begin * down.stride, left + inside_columns.begin * across.stride);
        from.row *= down.stride;
        from.column *= across.stride;
        copy_box(kernels_, from, planes.at(inside_rows.begin, inside_columns.begin), length(inside_rows),
                 length(inside_columns), g_.inputs());
      }
    }
  }

  void multiply(const std::byte* input, const Box& sums, Index pixels) const {
    const Index step = conv_.use.kind == Form::kDepthwise ? 1 : kMaxThinOutputs;
    for (Index first = 0; first < g_.outputs(); first += step) {
      const std::byte* panel = conv_.panels + first / kPanel * conv_.layout.panel_bytes();
      kernels_for<ThinKernel>(kernels_.vectors)
          .multiply({.input = reinterpret_cast<const float*>(input) + first / g_.group_outputs * channel_stride_,
                     .offsets = buffer_at<Index>(scratch_, b_.offsets),
                     .depth = g_.taps() * g_.group_inputs,
                     .outputs = lesser(step, g_.outputs() - first),
                     .pixels = pixels,
                     .pass_depth = b_.reads_in_place ? kStreamedDepth : kCopiedDepth,
                     .panel = reinterpret_cast<const float*>(panel) + first % kPanel,
                     .bias = reinterpret_cast<const float*>(conv_.bias) + first,
                     .sums = buffer_at<float>(sums.data, 0) + first * sums.channel,
                     .sums_stride = sums.channel});
    }
  }

  void finish(const Box& sums, Index pixels) const {
    for (Index channel = 0; channel < g_.outputs(); ++channel) {
      const Index plane = channel * sums.channel * Index{sizeof(float)};
      const std::byte* residual = conv_.has_residual ? scratch_ + b_.residual + plane : nullptr;
      epilogue_of_plane(conv_.epilogue, channel)
          .apply(kernels_, {sums.data + plane, DType::kFloat32, pixels, 1, pixels, 0, residual, pixels});
    }
  }

  const Kernels& kernels_;
  const ConvArgs& conv_;
  const Geometry& g_;
  const Blocks& b_;
  std::byte* const scratch_;
  const Index channel_stride_;  // Of the inputs that the kernel reads.
};

bool fits_in_planes(const Geometry& g) {
  const auto fits = [](const Axis& axis) { return axis.span() <= kMaxSpan && axis.stride <= kMaxStride; };
  return g.is_2d() && g.group_inputs > 0 && fits(g.y) && fits(g.x) && g.inputs() <= kMaxInputs &&
         g.taps() * g.group_inputs <= kMaxDepth && g.y.output * g.x.output >= kMinImagePixels;
}

// The narrow kernel reads such pixels where they lie.
bool has_wide_pixels(const Geometry& g) { return g.inputs() > kNarrowFold && g.inputs() % kNarrowFold == 0; }

double macs_of(const Geometry& g) {
  return kLoadSlowdown * double(g.outputs() * g.taps() * g.group_inputs) +
         kMovingMacs * double(g.inputs() + g.outputs());
}

double cycles(const Kernels& kernels, const Geometry& g, DType, Form) {
  return double(g.pixels()) * macs_of(g) / kernels.single->gemm.macs_per_cycle;
}

Index scratch_bytes(const Kernels& kernels, const ConvArgs& conv) { return Blocks(kernels, conv).total; }

// The rows are blocks.
Split split(const Kernels& kernels, const ConvArgs& conv, Index threads) {
  const Blocks blocks(kernels, conv);
  return split_rows(conv.geometry.batch * blocks.row_blocks * blocks.column_blocks, threads);
}

bool run(const Kernels& kernels, const ConvArgs& conv, const Split& split, const Team& team) {
  team.run(split.tasks(),
           [&](Index task, std::byte* scratch) { run_thin_share(kernels, conv, split.tasks(), task, scratch); });
  return true;
}

}  // namespace

void run_thin_share(const Kernels& kernels, const ConvArgs& conv, Index parts, Index part, std::byte* scratch) {
  const Blocks blocks(kernels, conv);
  const Worker worker(kernels, conv, blocks, scratch);
  const Range own = share(conv.geometry.batch * blocks.row_blocks * blocks.column_blocks, parts, part);
  for (Index block = own.begin; block < own.end; ++block) worker.run(block);
}

double thin_macs(const Geometry& g) {
  return g.groups == 1 && g.outputs() <= kMaxThinOutputs && !has_wide_pixels(g) && fits_in_planes(g) ? macs_of(g) : 0;
}

bool is_thin(const Kernels& kernels, const ConvArgs& conv) {
  const Geometry& g = conv.geometry;
  const Form use = conv.use;
  if (use.kind == Form::kWinograd || use.half || use.packing != Packing::kFloat32 || !is_float(conv.input.type))
    return false;
  if (use.kind == Form::kDepthwise) {
    const Index lanes = lesser(kernels.single->gemm.lanes, kDepthwiseLanes);
    return g.outputs() <= kMaxDepthwiseChannels && g.outputs() % lanes != 0 && fits_in_planes(g);
  }
  if (g.groups > 1 || g.inputs() == 0 || !g.is_2d()) return false;
  if (g.outputs() > kMaxThinOutputs)
    return g.inputs() <= kMaxStemInputs && g.outputs() <= kMaxStemOutputs && conv.output.x == 1 && fits_in_planes(g);
  if (conv.input.c == 1 && has_wide_pixels(g)) return false;
  return fits_in_planes(g) || Blocks(kernels, conv).reads_in_place;
}

const ConvAlgorithm kThinAlgorithm{nullptr, cycles, nullptr, scratch_bytes, split, run};

}  // namespace armops
