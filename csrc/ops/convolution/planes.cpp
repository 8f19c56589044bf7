#include "ops/convolution/planes.h"

#include <cstring>

#include "kernels/planes/contract.h"

namespace armops {
namespace {

const PlaneKernel& plane_kernel(const Kernels& kernels) { return kernels_for<PlaneKernel>(kernels.vectors); }

Index inputs_under(const Axis& axis, Index outputs) { return (outputs - 1) * axis.stride + axis.span(); }

// The most outputs that share one window, which stays in L1.
struct Block {
  Index columns, phase_stride, row_bytes, rows;

  Block(const Kernels& kernels, const Geometry& g) {
    const Index lanes = plane_kernel(kernels).lanes;
    columns = round_up(even_block(g.x.output, tuning::kPlaneColumns), lanes);
    phase_stride = round_up(ceil_div(inputs_under(g.x, columns), g.x.stride), lanes) + lanes;
    row_bytes = g.x.stride * phase_stride * Index{sizeof(float)};
    const Index fitting = (tuning::plane_window_bytes(kernels.caches) / row_bytes - g.y.kernel) / g.y.stride + 1;
    rows = even_block(g.y.output, greater(fitting, tuning::kMinPlaneRows));
  }
};

void run_block(const Kernels& kernels, const ConvArgs& conv, const Block& block, Index image, Range rows, Range columns,
               Range channels, std::byte* window) {
  const Geometry& g = conv.geometry;
  const Index top = g.y.start(rows.begin), left = g.x.start(columns.begin);
  const Index window_rows = inputs_under(g.y, length(rows));
  std::memset(window, 0, window_rows * block.row_bytes);
  const bool takes_pass = conv.has_residual || conv.epilogue.needs_finish();
  PlaneArgs args{};
  args.input_stride = conv.input.y;
  args.inside_rows = steps_inside(top, 1, window_rows, g.y.input);
  args.inside_columns = steps_inside(left, 1, inputs_under(g.x, length(columns)), g.x.input);
  args.window = reinterpret_cast<float*>(window);
  args.phase_stride = block.phase_stride;
  args.height = g.y.kernel;
  args.width = g.x.kernel;
  args.y_stride = g.y.stride;
  args.x_stride = g.x.stride;
  args.x_dilation = g.x.dilation;
  args.clamp = takes_pass ? kNoClamp : conv.epilogue.kernel_clamp();
  args.output_stride = conv.output.y;
  args.rows = length(rows);
  args.columns = length(columns);
  for (Index channel = channels.begin; channel < channels.end; ++channel) {
    std::byte* output = conv.output.at(image, rows.begin, columns.begin, channel);
    args.input = reinterpret_cast<const float*>(
        conv.input.at(image, within(top, 0, g.y.input), within(left, 0, g.x.input), channel / g.group_outputs));
    args.weights =
        reinterpret_cast<const float*>(conv.panels) + channel / kPanel * g.taps() * kPanel + channel % kPanel;
    args.bias = reinterpret_cast<const float*>(conv.bias)[channel];
    args.output = reinterpret_cast<float*>(output);
    plane_kernel(kernels).convolve(args);
    if (!takes_pass) continue;
    const std::byte* residual =
        conv.has_residual ? conv.residual.at(image, rows.begin, columns.begin, channel) : nullptr;
    epilogue_of_plane(conv.epilogue, channel)
        .apply(kernels,
               {output, DType::kFloat32, conv.output.y, args.rows, args.columns, 0, residual, conv.residual.y});
  }
}

Index scratch_bytes(const Kernels& kernels, const ConvArgs& conv) {
  const Block block(kernels, conv.geometry);
  return inputs_under(conv.geometry.y, block.rows) * block.row_bytes;
}

// The units are single channels.
Split split(const Kernels&, const ConvArgs& conv, Index threads) {
  const Geometry& g = conv.geometry;
  return split_work(g.batch * g.y.output, g.outputs(), g.y.output, threads, {.rows = double(g.y.kernel), .units = 1});
}

bool run(const Kernels& kernels, const ConvArgs& conv, const Split& split, const Team& team) {
  const Index height = conv.geometry.y.output, width = conv.geometry.x.output;
  const Block block(kernels, conv.geometry);
  team.run(split.tasks(), [&](Index task, std::byte* scratch) {
    const Range all_rows = split.rows_of(task);
    for (Index first = all_rows.begin, count; first < all_rows.end; first += count) {
      const Index top = first % height;
      count = lesser(block.rows, lesser(height - top, all_rows.end - first));
      for (Index left = 0; left < width; left += block.columns) {
        run_block(kernels, conv, block, first / height, {top, top + count}, {left, lesser(width, left + block.columns)},
                  split.units_of(task), scratch);
      }
    }
  });
  return true;
}

double cycles(const Kernels& kernels, const Geometry& g, DType type, Form form) {
  return kDepthwiseAlgorithm.cycles(kernels, g, type, form);
}

}  // namespace

Epilogue epilogue_of_plane(Epilogue epilogue, Index channel) {
  if (epilogue.slopes) epilogue.activation.a = epilogue.slopes[channel];
  epilogue.slopes = nullptr;
  return epilogue;
}

bool runs_on_planes(const Kernels& kernels, const ConvArgs& conv) {
  const Geometry& g = conv.geometry;
  const auto has_planes = [](const Image& image) { return image.type == DType::kFloat32 && image.x == 1; };
  if (conv.use.kind != Form::kDepthwise || conv.use.half || !g.is_2d()) return false;
  if (!has_planes(conv.input) || !has_planes(conv.output) || (conv.has_residual && !has_planes(conv.residual)))
    return false;
  if (!has_plane_kernel(g.y.kernel, g.y.stride, g.x.stride) || g.y.dilation > 1 || g.x.span() > tuning::kPlaneColumns)
    return false;
  const Index idle_lanes = round_up(g.x.output, plane_kernel(kernels).lanes) - g.x.output;
  return g.x.output >= tuning::kMinPlaneColumns && idle_lanes * g.taps() <= tuning::kTransposeMacs * g.x.output;
}

const ConvAlgorithm kPlanesAlgorithm{nullptr, cycles, nullptr, scratch_bytes, split, run};

}  // namespace armops
