#include <cstring>

#include "core/scratch.h"
#include "ops/convolution/depthwise.h"
#include "ops/product/formats/int8.h"

namespace armops {
namespace {

constexpr Index kMaxChannels = tuning::kInt8DepthwiseChannels, kMaxRows = tuning::kDepthwiseRows;

struct Buffers {
  Index max_outputs, rows, strides, padding, padding_bytes, interleaved, sums, total;

  explicit Buffers(const Geometry& g)
      : max_outputs(within(tuning::kInt8DepthwiseWindow / g.x.lattice_stride(), 1, tuning::kInt8DepthwiseOutputs)),
        padding_bytes(round_up(g.groups, kPanel)) {
    const Index window = (max_outputs - 1) * g.x.lattice_stride() + g.x.kernel;
    Offsets offsets;
    rows = offsets.take(kMaxRows * g.y.kernel * sizeof(void*));
    strides = offsets.take(kMaxRows * g.y.kernel * sizeof(Index));
    padding = offsets.take(padding_bytes);
    interleaved = offsets.take(ceil_div(g.y.kernel, 4) * window * 4 * kPanel);
    sums = offsets.take(max_outputs * kMaxChannels * 4);
    total = offsets.total();
  }
};

class Task {
 public:
  Task(const Kernels& kernels, const ConvArgs& conv, std::byte* scratch)
      : kernels_(kernels),
        conv_(conv),
        g_(conv.geometry),
        int8_(Int8Constants::in(conv.precomputed)),
        buffers_(g_),
        phases_(g_.x.phases()),
        tap_rows_(buffer_at<const uint8_t*>(scratch, buffers_.rows)),
        strides_(buffer_at<Index>(scratch, buffers_.strides)) {
    std::memset(scratch + buffers_.padding, conv.padding, buffers_.padding_bytes);
    args_.rows = tap_rows_;
    args_.column_strides = strides_;
    args_.kernel_height = g_.y.kernel;
    args_.kernel_width = g_.x.kernel;
    args_.stride = g_.x.lattice_stride();
    args_.padding = buffer_at<uint8_t>(scratch, buffers_.padding);
    args_.flip = int8_.sums.input_flip;
    args_.panel_bytes = conv.layout.panel_bytes();
    args_.weight_zero_point = int8_.sums.weight_zero_point;
    args_.interleaved = scratch + buffers_.interleaved;
    args_.sums = buffer_at<int32_t>(scratch, buffers_.sums);
    args_.output_row_stride = conv.output.y;
  }

  void run(Range rows, Range channels) { can_slide(length(channels)) ? slide(rows, channels) : sum(rows, channels); }

 private:
  bool can_slide(Index channels) const {
    const Int8Kernels& int8 = *kernels_.int8;
    const bool has_shape = g_.y.kernel == g_.x.kernel && (g_.x.kernel == 3 || g_.x.kernel == 5) && args_.stride <= 2;
    return int8.slide && has_shape && channels % 4 == 0 && channels >= int8.min_sliding_channels &&
           !args_.weight_zero_point && !conv_.has_residual && int8_.requantization.multipliers;
  }

  void slide(Range rows, Range channels) {
    // A group of channels may be less than a cache line, whose rest should still be in L1 for the next group.
    const Index pixel_bytes = lesser(conv_.input.x, 2 * kCacheLine),
                fitting = kernels_.caches.l1 / 2 / greater(1, pixel_bytes);
    const Index width =
        lesser(g_.x.output, greater(tuning::kInt8DepthwiseOutputs, fitting / g_.y.kernel / args_.stride));
    const Index height = within((fitting / (width * args_.stride) - g_.y.kernel) / g_.y.stride + 1, 1, kMaxRows);
    for (Index row = rows.begin; row < rows.end; row += args_.output_rows) {
      const Index image = row / g_.y.output, y = row % g_.y.output;
      args_.output_rows = even_block(lesser(rows.end - row, g_.y.output - y), height);
      for_each_strip({0, g_.x.output}, phases_, width, [&](Index x, Index count) {
        aim(image, {y, y + args_.output_rows}, x, count, channels);
        std::byte* output = conv_.output.at(image, y, x, channels.begin);
        kernels_.int8->slide(args_, int8_.requantization,
                             {channels.begin, output, phases_ * conv_.output.x, nullptr, 0, nullptr});
      });
    }
  }

  void sum(Range rows, Range channels) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Index image = row / g_.y.output, y = row % g_.y.output;
      for_each_strip({0, g_.x.output}, phases_, buffers_.max_outputs, [&](Index x, Index count) {
        for (Index channel = channels.begin; channel < channels.end; channel += kMaxChannels) {
          aim(image, {y, y + 1}, x, count, {channel, lesser(channels.end, channel + kMaxChannels)});
          args_.sums_stride = round_up(args_.channels, kPanel);
          kernels_.int8->depthwise(args_);
          const Int8Output output{&int8_.requantization,
                                  channel,
                                  conv_.output.at(image, y, x, channel),
                                  phases_ * conv_.output.x,
                                  conv_.has_residual ? conv_.residual.at(image, y, x, channel) : nullptr,
                                  phases_ * conv_.residual.x,
                                  nullptr,
                                  conv_.epilogue.activation};
          write_sums(kernels_, args_.sums, args_.sums_stride, count, args_.channels, output);
        }
      });
    }
  }

  // Points the arguments at `count` outputs from column x, in each of those rows.
  void aim(Index image, Range rows, Index x, Index count, Range channels) {
    const Index lattice = g_.x.lattice();
    args_.outputs = count;
    args_.columns = steps_inside(g_.x.start(x), lattice, (count - 1) * args_.stride + g_.x.kernel, g_.x.input);
    args_.channels = length(channels);
    args_.weights = conv_.panels + channels.begin / kPanel * args_.panel_bytes;
    args_.offsets = int8_.sums.offsets + channels.begin;
    const Index left = g_.x.start(x) + args_.columns.begin * lattice;
    for (Index row = rows.begin, entry = 0; row < rows.end; ++row) {
      for (Index tap = 0; tap < g_.y.kernel; ++tap, ++entry) {
        const Index y = g_.y.start(row) + tap * g_.y.dilation;
        const bool inside = y >= 0 && y < g_.y.input && length(args_.columns);
        tap_rows_[entry] =
            inside ? buffer_at<uint8_t>(conv_.input.at(image, y, left, channels.begin), 0) : args_.padding;
        strides_[entry] = inside ? lattice * conv_.input.x : 0;
      }
    }
  }

  const Kernels& kernels_;
  const ConvArgs& conv_;
  const Geometry& g_;
  const Int8Constants& int8_;
  const Buffers buffers_;
  const Index phases_;
  const uint8_t** const tap_rows_;
  Index* const strides_;
  Int8DepthwiseArgs args_ = {};
};

}  // namespace

Index int8_depthwise_scratch_bytes(const ConvArgs& conv) { return Buffers(conv.geometry).total; }

void run_int8_depthwise(const Kernels& kernels, const ConvArgs& conv, const Split& split, const Team& team) {
  team.run(split.tasks(), [&](Index task, std::byte* scratch) {
    const Range panels = split.units_of(task);
    const Range channels{panels.begin * kPanel, lesser(conv.geometry.groups, panels.end * kPanel)};
    Task(kernels, conv, scratch).run(split.rows_of(task), channels);
  });
}

}  // namespace armops
