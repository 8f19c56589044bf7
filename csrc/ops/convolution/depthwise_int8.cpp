#include <cstring>

#include "core/scratch.h"
#include "ops/convolution/depthwise.h"

namespace armops {
namespace {

constexpr Index kMaxChannels = tuning::kInt8DepthwiseChannels;

struct Buffers {
  Index max_outputs, rows, strides, padding, interleaved, sums, total;

  explicit Buffers(const Geometry& g)
      : max_outputs(within(tuning::kInt8DepthwiseWindow / g.x.lattice_stride(), 1, tuning::kInt8DepthwiseOutputs)) {
    const Index window = (max_outputs - 1) * g.x.lattice_stride() + g.x.kernel;
    Offsets offsets;
    rows = offsets.take(g.y.kernel * sizeof(void*));
    strides = offsets.take(g.y.kernel * sizeof(Index));
    padding = offsets.take(kMaxChannels);
    interleaved = offsets.take(ceil_div(g.y.kernel, 4) * window * 4 * kPanel);
    sums = offsets.take(max_outputs * kMaxChannels * 4);
    total = offsets.total();
  }
};

}  // namespace

Index int8_depthwise_scratch_bytes(const Convolution& conv) { return Buffers(conv.geometry).total; }

void run_int8_depthwise(const Kernels& kernels, const Convolution& conv, const Split& split, const Team& team) {
  const Geometry& g = conv.geometry;
  const Buffers buffers(g);
  const Index phases = g.x.phases(), lattice = g.x.lattice(), stride = g.x.lattice_stride();
  const Requantization& q = *conv.requantization;
  const bool is_fused = g.y.kernel == 3 && g.x.kernel == 3 && stride <= 2 && !conv.sums.weight_zero_point &&
                        q.multipliers && !q.left_shifts;
  team.run(split.tasks(), [&](Index task, std::byte* scratch) {
    const Range rows = split.rows_of(task), panels = split.units_of(task);
    const Index end_channel = lesser(g.groups, panels.end * kPanel);
    const uint8_t** tap_rows = buffer_at<const uint8_t*>(scratch, buffers.rows);
    Index* strides = buffer_at<Index>(scratch, buffers.strides);
    std::memset(scratch + buffers.padding, conv.padding, kMaxChannels);
    Int8DepthwiseArgs args{};
    args.rows = tap_rows;
    args.column_strides = strides;
    args.kernel_height = g.y.kernel;
    args.kernel_width = g.x.kernel;
    args.stride = stride;
    args.padding = buffer_at<uint8_t>(scratch, buffers.padding);
    args.flip = conv.sums.input_flip;
    args.panel_bytes = conv.layout.panel_bytes();
    args.weight_zero_point = conv.sums.weight_zero_point;
    args.interleaved = scratch + buffers.interleaved;
    args.sums = buffer_at<int32_t>(scratch, buffers.sums);
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Index image = row / g.y.output, top = g.y.start(row % g.y.output);
      for_each_stretch({0, g.x.output}, phases, buffers.max_outputs, [&](Index first, Index count) {
        args.outputs = count;
        args.columns = steps_inside(g.x.start(first), lattice, (count - 1) * stride + g.x.kernel, g.x.input);
        const Index left = g.x.start(first) + args.columns.begin * lattice;
        for (Index channel = panels.begin * kPanel; channel < end_channel; channel += kMaxChannels) {
          for (Index tap = 0; tap < g.y.kernel; ++tap) {
            const Index y = top + tap * g.y.dilation;
            const bool inside = y >= 0 && y < g.y.input && length(args.columns);
            tap_rows[tap] = inside ? buffer_at<uint8_t>(conv.input.at(image, y, left, channel), 0) : args.padding;
            strides[tap] = inside ? lattice * conv.input.x : 0;
          }
          args.channels = lesser(kMaxChannels, end_channel - channel);
          args.sums_stride = round_up(args.channels, kPanel);
          args.weights = conv.panels + channel / kPanel * args.panel_bytes;
          args.offsets = conv.sums.offsets + channel;
          const Int8Output output{
              conv.requantization,
              channel,
              conv.output.at(image, row % g.y.output, first, channel),
              phases * conv.output.x,
              conv.has_residual ? conv.residual.at(image, row % g.y.output, first, channel) : nullptr,
              phases * conv.residual.x,
              nullptr,
              conv.epilogue.activation};
          if (is_fused) {
            kernels.int8->depthwise_3x3(
                args, q, {nullptr, 0, count, args.channels, channel, output.data, output.stride, nullptr, 0, nullptr});
          } else {
            kernels.int8->depthwise(args);
            write_sums(kernels, args.sums, args.sums_stride, count, args.channels, output);
          }
        }
      });
    }
  });
}

}  // namespace armops
