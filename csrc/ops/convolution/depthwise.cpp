#include "ops/convolution/depthwise.h"

namespace armops {
namespace {

constexpr Index kMaxRows = tuning::kDepthwiseRows;

// Some rows and channels of the output.
class Task {
 public:
  Task(const Arithmetic& arithmetic, const ConvArgs& conv, Range rows, Range channels, Clamp clamp)
      : arithmetic_(arithmetic),
        conv_(conv),
        g_(conv.geometry),
        rows_(rows),
        channel_(channels.begin),
        channels_(length(channels)),
        weights_((arithmetic.type() == DType::kFloat32 ? conv.panels : conv.transformed) +
                 channel_ * g_.taps() * size_of(arithmetic.type())),
        bias_(conv.bias + channel_ * size_of(arithmetic.type())),
        clamp_(clamp) {}

  void run() const {
    const bool is_3x3 = suits_3x3(g_.y) && suits_3x3(g_.x) && g_.y.lattice_stride() == g_.x.lattice_stride();
    const Index tiled = is_3x3 ? round_down(channels_, arithmetic_.depthwise.tile_channels) : 0;
    if (tiled) run_3x3(tiled);
    for (Index row = rows_.begin; row < rows_.end && tiled < channels_; row += kMaxRows) {
      run_rows({row, lesser(rows_.end, row + kMaxRows)}, {tiled, channels_});
    }
  }

 private:
  static bool suits_3x3(const Axis& axis) {
    return axis.kernel == 3 && axis.lattice_stride() <= 2 && axis.padding <= axis.dilation &&
           axis.start(axis.output - 1) + axis.dilation < axis.input;
  }

  void run_3x3(Index channels) const {
    const Axis &y = g_.y, &x = g_.x;
    const Index y_phases = y.phases(), x_phases = x.phases();
    Depthwise3x3Args args{};
    args.tap_row_stride = y.dilation * conv_.input.y;
    args.tap_stride = x.dilation * conv_.input.x;
    args.stride = x.lattice_stride();
    args.channels = channels;
    args.output_row_stride = y_phases * conv_.output.y;
    args.output_stride = x_phases * conv_.output.x;
    args.weights = weights_;
    args.bias = bias_;
    args.clamp = clamp_;
    const auto ends_inside = [](const Axis& axis, Index last) {
      return axis.start(last) + 2 * axis.dilation < axis.input;
    };
    for (Index image = rows_.begin / y.output; image * y.output < rows_.end; ++image) {
      const Range rows{greater(0, rows_.begin - image * y.output), lesser(y.output, rows_.end - image * y.output)};
      for_each_strip(rows, y_phases, arithmetic_.depthwise.tile_rows, [&](Index top, Index height) {
        args.rows = height;
        args.has_top = y.start(top) >= 0;
        args.has_bottom = ends_inside(y, top + (height - 1) * y_phases);
        for_each_run(
            {0, x.output}, x_phases, arithmetic_.depthwise.tile_columns, [&](Index left, Index width, Index tiles) {
              args.columns = width;
              args.tiles = tiles;
              args.has_left = x.start(left) >= 0;
              args.has_right = ends_inside(x, left + (tiles * width - 1) * x_phases);
              args.input = conv_.input.at(image, y.start(top) + y.dilation, x.start(left) + x.dilation, channel_);
              args.output = conv_.output.at(image, top, left, channel_);
              arithmetic_.depthwise.tiles_3x3(args);
            });
      });
    }
  }

  void run_rows(Range rows, Range channels) const {
    DepthwiseRow input_rows[kMaxRows];
    for (Index i = 0; i < length(rows); ++i) {
      const Index image = (rows.begin + i) / g_.y.output, y = (rows.begin + i) % g_.y.output;
      const Range taps = steps_inside(g_.y.start(y), g_.y.dilation, g_.y.kernel, g_.y.input);
      const Index top = length(taps) ? g_.y.start(y) + taps.begin * g_.y.dilation : 0;
      input_rows[i] = {conv_.input.at(image, top, 0, channel_), taps.begin, length(taps),
                       conv_.output.at(image, y, 0, channel_)};
    }
    const Index phases = g_.x.phases();
    DepthwiseArgs args{};
    args.rows = input_rows;
    args.row_count = length(rows);
    args.channels = channels;
    args.stride = g_.x.stride * phases;
    args.dilation = g_.x.dilation;
    args.width = g_.x.input;
    args.kernel_width = g_.x.kernel;
    args.taps = g_.taps();
    args.pixel_stride = conv_.input.x;
    args.tap_row_stride = g_.y.dilation * conv_.input.y;
    args.output_stride = phases * conv_.output.x;
    args.weights = weights_;
    args.bias = bias_;
    args.clamp = clamp_;
    for_each_strip({0, g_.x.output}, phases, kDepthwiseOutputs, [&](Index first, Index count) {
      args.outputs = count;
      args.first_column = g_.x.start(first);
      args.output_offset = first * conv_.output.x;
      arithmetic_.depthwise.any_size(args);
    });
  }

  const Arithmetic& arithmetic_;
  const ConvArgs& conv_;
  const Geometry& g_;
  const Range rows_;
  const Index channel_, channels_;
  const std::byte *const weights_, *const bias_;
  const Clamp clamp_;
};

bool suits(const Filter& f, Form form) {
  return form.tile == 0 && f.group_inputs == 1 && form.packing == Packing::kFloat32;
}

double cycles(const Kernels& kernels, const Geometry& g, DType, Form form) {
  return double(g.pixels()) * double(g.outputs()) * (double(g.taps()) + tuning::kOutputMacs) /
         arithmetic_of(kernels, form).gemm.macs_per_cycle;
}

void prepare(const Kernels& kernels, const PreparedPanel& panel) {
  if (!panel.form.half) return;
  const Matrix halves{panel.transformed, DType::kFloat16, kPanel, 1};
  kernels.movement->copy(panel.plain, offset(halves, panel.number * panel.layout.depth, 0), panel.layout.depth, kPanel);
}

Index scratch_bytes(const Kernels&, const ConvArgs& conv) {
  return is_8bit(conv.input.type) ? int8_depthwise_scratch_bytes(conv) : 0;
}

Split split(const Kernels&, const ConvArgs& conv, Index threads) {
  const Geometry& g = conv.geometry;
  return split_work(g.batch * g.y.output, conv.layout.panels(), kMaxRows * g.y.phases(), threads,
                    {.rows = .25, .units = 1});
}

void run_float(const Kernels& kernels, const ConvArgs& conv, const Split& split, const Team& team) {
  const Geometry& g = conv.geometry;
  const Epilogue& epilogue = conv.epilogue;
  const bool takes_pass = conv.has_residual || epilogue.needs_finish();  // These kernels add no residual.
  team.run(split.tasks(), [&](Index task, std::byte*) {
    const Range rows = split.rows_of(task), panels = split.units_of(task);
    const Range channels{panels.begin * kPanel, lesser(g.groups, panels.end * kPanel)};
    Task(arithmetic_of(kernels, conv.use), conv, rows, channels, takes_pass ? kNoClamp : epilogue.kernel_clamp()).run();
    if (!takes_pass) return;
    conv.for_each_output_run({rows.begin * g.x.output, rows.end * g.x.output}, channels,
                             [&](Range, const OutputBlock& block) { epilogue.apply(kernels, block); });
  });
}

bool run(const Kernels& kernels, const ConvArgs& conv, const Split& split, const Team& team) {
  (is_8bit(conv.input.type) ? run_int8_depthwise : run_float)(kernels, conv, split, team);
  return true;
}

}  // namespace

const ConvAlgorithm kDepthwiseAlgorithm{suits, cycles, prepare, scratch_bytes, split, run};

}  // namespace armops
