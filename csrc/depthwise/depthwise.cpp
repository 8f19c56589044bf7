#include "depthwise/depthwise.h"

#include "elementwise/finish.h"

namespace armops {
namespace {

constexpr Index kMaxRows = 8;

}  // namespace

Split split_depthwise(const Convolution& conv, Index threads) {
  const Geometry& g = conv.geometry;
  return split_work(g.batch * g.y.output, conv.layout.panels(), kMaxRows, threads, {.25, 1});
}

void run_depthwise(const Kernels& kernels, const Arithmetic& arithmetic, const Convolution& conv, const Team& team) {
  const Geometry& g = conv.geometry;
  const Split split = split_depthwise(conv, team.size);
  const Index size = size_of(arithmetic.type), phases = g.x.phases();
  const bool finishes = conv.has_residual || !is_clamp(conv.activation);
  const std::byte* weights = arithmetic.type == DType::kFloat32 ? conv.panels : conv.transformed;
  team.run(split.tasks(), [&](Index task, std::byte*) {
    const Range rows = split.rows_of(task), panels = split.units_of(task);
    const Index channel = panels.begin * kPanel, channels = lesser(g.groups, panels.end * kPanel) - channel;
    DepthwiseRow table[kMaxRows];
    for (Index i = 0; i < length(rows); ++i) {
      const Index image = (rows.begin + i) / g.y.output, y = (rows.begin + i) % g.y.output;
      const Range taps = steps_inside(g.y.start(y), g.y.dilation, g.y.kernel, g.y.input);
      const Index top = length(taps) ? g.y.start(y) + taps.begin * g.y.dilation : 0;
      table[i] = {conv.input.at(image, top, 0, channel), taps.begin, length(taps),
                  conv.output.at(image, y, 0, channel)};
    }
    DepthwiseArgs args{};
    args.rows = table;
    args.row_count = length(rows);
    args.channels = channels;
    args.stride = g.x.stride * phases;
    args.dilation = g.x.dilation;
    args.width = g.x.input;
    args.kernel_width = g.x.kernel;
    args.taps = g.taps();
    args.pixel_stride = conv.input.x;
    args.tap_row_stride = g.y.dilation * conv.input.y;
    args.output_stride = phases * g.groups;
    args.weights = weights + channel * g.taps() * size;
    args.bias = conv.bias + channel * size;
    args.clamp = finishes ? kNoClamp : clamp_of(conv.activation);
    for_each_stretch(g.x, kDepthwiseOutputs, [&](Index first, Index count) {
      args.outputs = count;
      args.first_column = g.x.start(first);
      args.output_offset = first * g.groups;
      arithmetic.depthwise(args);
    });
    if (!finishes) return;
    const Index place = (rows.begin * g.x.output * g.groups + channel) * size;
    finish(kernels, arithmetic.type,
           {conv.output.data + place, g.groups, length(rows) * g.x.output, channels, conv.activation,
            conv.has_residual ? conv.residual.data + place : nullptr, g.groups});
  });
}

}  // namespace armops
