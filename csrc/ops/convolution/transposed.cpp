// A transposed convolution, with no multiplications by inserted zeros. The outputs that are a stride apart all read
// the same taps, so each such phase is an ordinary convolution with a smaller kernel and a strided output.
#include <cstring>

#include "core/scratch.h"
#include "ops/convolution/direct.h"
#include "ops/convolution/request.h"
#include "ops/copy/staged.h"

namespace armops {
namespace {

// Prepared taps are sorted by (tap * dilation) % stride along y, x and z, so that a phase's lie together, and within
// a phase they are in reverse.
struct Phase {
  Index first_output, taps, earlier_taps;
  Axis axis;
};

std::vector<Phase> phases_of(const Axis& whole) {
  const Index stride = whole.stride, divisor = std::gcd(stride, whole.dilation);
  std::vector<Phase> phases;
  for (Index first = 0; first < lesser(stride, whole.output); ++first) {
    const Index residue = (first + whole.padding) % stride;
    Index taps = 0, earlier = 0, last_tap = 0;
    for (Index tap = 0; tap < whole.kernel; ++tap) {
      earlier += tap * whole.dilation % stride < residue;
      if (tap * whole.dilation % stride == residue) ++taps, last_tap = tap;
    }
    const Axis axis{.input = whole.input,
                    .output = ceil_div(whole.output - first, stride),
                    .kernel = greater(taps, 1),
                    .dilation = whole.dilation / divisor,
                    .padding = (last_tap * whole.dilation - first - whole.padding) / stride};
    phases.push_back({first, taps, earlier, axis});
  }
  return phases;
}

class TransposedOp final : public Op {
 public:
  TransposedOp(const ConvRequest& request, const Context& context)
      : kernels_(context.kernels), prepared_(request.prepared.slot), slopes_(request.slopes.slot), bias_(request.bias) {
    const CheckedRequest checked(request, context);
    const Index rank = request.layer.rank;
    require(is_float(request.input.type), "input is ", request.input.type,
            "; for a transposed layer it must be float32, float16 or bfloat16");
    require(!request.residual.defined, "residual was given; for a transposed layer it must be None");
    require(request.input.rank() == rank + 2, "input has shape ", request.input.sizes,
            "; for a transposed layer it must have a batch");
    require(!checked.prepared_form || checked.prepared_form->code() == 0, "prepared has form ",
            checked.prepared_form.value_or(Form{}).code(), "; for a transposed layer it must be 0");
    type = checked.type;
    sizes = checked.sizes;
    strides = checked.strides;
    channels_last_ = checked.channels_last;
    whole_ = checked.conv;
    whole_.layout = panel_layout(checked.filter, {});
    if (is_empty()) return;

    const auto as_float = [&](Integers shape, const Dims& dense) {
      return ImageShape("an image", {true, nullptr, DType::kFloat32, shape, dense}, rank).image();
    };
    const Dims dense_input = channels_last_strides(request.input.sizes), dense_output = channels_last_strides(sizes);
    const bool stages_input = type != DType::kFloat32 || whole_.input.c != 1;
    const bool stages_output = type != DType::kFloat32 || whole_.output.c != 1;
    input_ = StagedInput(context, request.input, stages_input, DType::kFloat32, dense_input, needs);
    output_ = StagedOutput(context, *this, stages_output, DType::kFloat32, dense_output);
    if (stages_input) whole_.input = as_float(request.input.sizes, dense_input);
    output_strides_ = stages_output ? dense_output : strides;
    plan_phases(context);
  }

  Summary summary() const override {
    return {"transposed", kernels_.single->gemm.isa, 0, kHeaderBytes + whole_.layout.bytes(), channels_last_, split_,
            cycles_};
  }

  void fill_tables(const Operands& operands, const Team&) const override {
    pad_bias(kernels_, operands, bias_, whole_.layout, operands.tables, DType::kFloat32);
  }

  void run(const Operands& operands, const Team& team) const override {
    Convolution whole = whole_;
    whole.input.data = input_.fetch(operands, team);
    whole.output.data = output_.place(operands);
    whole.epilogue.slopes = reinterpret_cast<const float*>(operands[slopes_]);
    whole.panels = operands[prepared_] + kHeaderBytes;
    whole.bias = operands.tables;
    // A task makes all the phases of its pixels, which read the same inputs.
    team.run(split_.tasks(), [&](Index task, std::byte* scratch) {
      for_each_phase(whole, [&](const Convolution& phase) {
        const Range pixels = share(phase.geometry.pixels(), split_.row_parts, task / split_.unit_parts);
        if (length(pixels)) run_block(phase, pixels, split_.units_of(task), scratch);
      });
    });
    output_.deliver(operands, team);
  }

 private:
  void plan_phases(const Context& context) {
    const Geometry& g = whole_.geometry;
    z_ = phases_of(g.z), y_ = phases_of(g.y), x_ = phases_of(g.x);
    for_each_phase(whole_, [&](const Convolution& phase) {
      cycles_ += kDirectAlgorithm.cycles(kernels_, phase.geometry, DType::kFloat32, {});
    });
    const Index threads = context.useful_threads(cycles_);
    needs.threads = greater(needs.threads, threads);
    Index direct_bytes = 0;
    for_each_phase(whole_, [&](const Convolution& phase) {
      const Split split = kDirectAlgorithm.split(kernels_, phase, threads);
      if (split.row_parts > split_.row_parts) split_ = split;
      direct_bytes = greater(direct_bytes, kDirectAlgorithm.scratch_bytes(kernels_, phase));
    });
    // A product for each short row of outputs would read the weights too often.
    constexpr Index kLongRow = 8 * kTileRows;
    const Index pixels = sizes[0] * z_[0].axis.output * y_[0].axis.output * x_[0].axis.output;
    if (x_[0].axis.output < lesser(pixels, kLongRow)) {
      gathered_bytes_ = round_up(ceil_div(pixels, split_.row_parts) * g.outputs() * Index{sizeof(float)}, kCacheLine);
    }
    needs.thread_bytes = gathered_bytes_ + direct_bytes;
    needs.table_bytes = whole_.layout.padded_outputs() * Index{sizeof(float)};
  }

  template <class Visit>
  void for_each_phase(const Convolution& whole, Visit visit) const {
    const Geometry& g = whole.geometry;
    const Index rank = sizes.size() - 2, inputs = g.plane_inputs();
    const Index along_x = output_strides_[rank + 1], along_y = rank > 1 ? output_strides_[rank] : 0,
                along_z = rank > 2 ? output_strides_[2] : 0;
    Convolution phase = whole;
    for (const Phase& z : z_) {
      for (const Phase& y : y_) {
        for (const Phase& x : x_) {
          const bool has_taps = z.taps && y.taps && x.taps;
          phase.geometry = {sizes[0] * z.axis.output,
                            g.groups,
                            has_taps ? z.taps * inputs : 0,
                            g.group_outputs,
                            y.axis,
                            x.axis,
                            z.axis};
          phase.output = {nullptr, DType::kFloat32,      output_strides_[0], g.y.stride * along_y, g.x.stride * along_x,
                          1,       g.z.stride * along_z, z.axis.output};
          if (whole.panels) {
            const Index first = z.first_output * along_z + y.first_output * along_y + x.first_output * along_x;
            const Index earlier_taps = y.earlier_taps * g.x.kernel * g.z.kernel +
                                       y.taps * (x.earlier_taps * g.z.kernel + x.taps * z.earlier_taps);
            phase.output.data = whole.output.data + first * Index{sizeof(float)};
            phase.panels = whole.panels + earlier_taps * inputs * kPanel * Index{sizeof(float)};
          }
          visit(phase);
        }
      }
    }
  }

  void run_block(const Convolution& phase, Range pixels, Range panels, std::byte* scratch) const {
    if (!gathered_bytes_) return run_direct_block(kernels_, phase, pixels, panels, scratch);
    const Geometry& g = phase.geometry;
    const Matrix gathered{scratch, DType::kFloat32, g.outputs(), 1};
    Convolution dense = phase;
    dense.output =
        Image::dense(offset(gathered, -pixels.begin, 0).data, gathered.type, g.y.output, g.x.output, g.outputs());
    run_direct_block(kernels_, dense, pixels, panels, scratch + gathered_bytes_);
    phase.layout.for_each_group(panels, [&](Index group, Range columns, Index) {
      const Index channel = group * g.group_outputs + columns.begin;
      phase.for_each_output_run(pixels, {channel, channel + length(columns)}, [&](Range run, const OutputBlock& out) {
        kernels_.movement->copy(offset(gathered, run.begin - pixels.begin, channel),
                                {out.data, out.type, out.stride, 1}, out.rows, out.columns);
      });
    });
  }

  const Kernels& kernels_;
  Slot prepared_, slopes_;
  Channels bias_;
  bool channels_last_;
  StagedInput input_;
  StagedOutput output_;
  Dims output_strides_;  // Of the float32 image that the phases write.
  Convolution whole_;
  std::vector<Phase> z_, y_, x_;
  Split split_ = {};
  double cycles_ = 0;
  Index gathered_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Op> make_transposed(const ConvRequest& request, const Context& context) {
  return std::make_unique<TransposedOp>(request, context);
}

}  // namespace armops
