// A transposed convolution, with no multiplications by inserted zeros. The outputs that are a stride apart all read
// the same taps, so each such phase is an ordinary convolution with a smaller kernel and a strided output.
#include <cstring>

#include "core/scratch.h"
#include "ops/convolution/direct.h"
#include "ops/convolution/phases.h"
#include "ops/convolution/request.h"
#include "ops/convolution/thin.h"
#include "ops/copy/staged.h"

namespace armops {
namespace {

class TransposedOp final : public Op {
 public:
  TransposedOp(const ConvRequest& request, const Context& context)
      : kernels_(context.kernels),
        input_slot_(request.input.slot),
        prepared_(request.prepared.slot),
        slopes_(request.slopes.slot),
        bias_(request.bias) {
    const CheckedRequest checked(request, context);
    const Index rank = request.convolution.rank;
    require(is_float(request.input.type), "input is ", request.input.type,
            "; for a transposed layer it must be float32, float16 or bfloat16");
    require(!request.residual.defined, "residual was given; for a transposed layer it must be None");
    require(request.input.rank() == rank + 2, "input has shape ", request.input.sizes,
            "; for a transposed layer it must have a batch");
    type = checked.type;
    sizes = checked.sizes;
    strides = checked.strides;
    channels_last_ = checked.channels_last;
    whole_ = checked.conv;
    whole_.use = choose_use(request, checked);
    whole_.layout = panel_layout(checked.filter, whole_.use);
    if (is_empty()) return;
    const Geometry& g = whole_.geometry;
    z_ = phases_of(g.z), y_ = phases_of(g.y), x_ = phases_of(g.x);
    output_strides_ = strides;
    needs.precomputed_bytes = whole_.layout.padded_outputs() * sizeof(float);
    for_each_phase(whole_, [&](const ConvArgs& phase) { is_thin_ &= is_thin(kernels_, phase); });
    if (is_thin_) {
      plan_thin_phases(context);
      return;
    }

    const DType input_type = row_type(gemm(), request.input.type);
    whole_.output.type = reduced_arithmetic(gemm()) ? type : DType::kFloat32;
    const Dims dense_input = channels_last_strides(request.input.sizes), dense_output = channels_last_strides(sizes);
    const bool stages_input = request.input.type != input_type || whole_.input.c != 1;
    const bool stages_output = type != whole_.output.type || whole_.output.c != 1;
    input_ = StagedInput(context, request.input, stages_input, input_type, dense_input, needs);
    output_ = StagedOutput(context, *this, stages_output, whole_.output.type, dense_output);
    if (stages_input)
      whole_.input = ImageShape("input", {true, nullptr, input_type, request.input.sizes, dense_input}, rank).image();
    output_strides_ = stages_output ? dense_output : strides;
    product_ = make_float_product(kernels_, whole_);
    whole_.product = product_.get();
    plan_phases(context);
  }

  Summary summary() const override {
    return {.algorithm = std::string("transposed") + arithmetic_suffix(gemm(), whole_.use.packing),
            .isa = gemm().isa,
            .form = whole_.use.code(),
            .prepared_bytes = kHeaderBytes + whole_.layout.bytes(),
            .channels_last = channels_last_,
            .split = split_,
            .cycles = cycles_,
            .arithmetic = reduced_arithmetic(gemm())};
  }
  Storage storage() const override { return storage_for(gemm(), input_slot_, kNoSlot); }

  void precompute(const Operands& operands, const Team&) const override {
    pad_bias(kernels_, operands, bias_, whole_.layout, operands.precomputed,
             is_thin_ ? DType::kFloat32 : product_->bias_type());
  }

  void run(const Operands& operands, const Team& team) const override {
    ConvArgs whole = whole_;
    whole.input.data = is_thin_ ? operands[input_slot_] : input_.fetch(operands, team);
    whole.output.data = output_.place(operands);
    whole.epilogue.slopes = reinterpret_cast<const float*>(operands[slopes_]);
    whole.panels = operands[prepared_] + kHeaderBytes;
    whole.bias = operands.precomputed;
    // A task makes all the phases of its pixels, which read the same inputs and write the same lines.
    if (is_thin_) {
      return team.run(split_.tasks(), [&](Index task, std::byte* scratch) {
        for_each_phase(whole,
                       [&](const ConvArgs& phase) { run_thin_share(kernels_, phase, split_.tasks(), task, scratch); });
      });
    }
    team.run(split_.tasks(), [&](Index task, std::byte* scratch) {
      for_each_phase(whole, [&](const ConvArgs& phase) {
        const Range pixels = share(phase.geometry.pixels(), split_.row_parts, task / split_.unit_parts);
        if (length(pixels)) run_block(phase, pixels, split_.units_of(task), scratch);
      });
    });
    output_.deliver(operands, team);
  }

 private:
  const GemmKernel& gemm() const { return gemm_of(kernels_, whole_.layout.type, whole_.use); }

  Form choose_use(const ConvRequest& request, const CheckedRequest& checked) const {
    const Filter& f = checked.filter;
    const bool fast_math = request.convolution.fast_math;
    const Index pixels = element_count(request.input.sizes) / (f.groups * f.group_inputs);
    const Form form =
        checked.prepared_form.value_or(Form{.packing = choose_packing(kernels_, f.type, fast_math, pixels)});
    // A phase's taps must start at a whole four.
    const bool suits = form.kind == Form::kDirect && (form.packing != Packing::kFours || f.group_inputs % kFour == 0);
    require(suits || !checked.prepared_form, "prepared has form ", form.code(),
            "; it must be one that planning gave for a transposed layer");
    return suits ? direct_form(kernels_, f.type, form.packing, fast_math) : Form{};
  }

  void plan_thin_phases(const Context& context) {
    for_each_phase(whole_, [&](const ConvArgs& phase) {
      cycles_ += kThinAlgorithm.cycles(kernels_, phase.geometry, whole_.layout.type, whole_.use);
      needs.thread_bytes = greater(needs.thread_bytes, kThinAlgorithm.scratch_bytes(kernels_, phase));
      const Index blocks = kThinAlgorithm.split(kernels_, phase, 1).rows;
      if (blocks > split_.row_parts) split_ = {blocks, 1, blocks, 1};
    });
    needs.threads = lesser(split_.tasks(), context.useful_threads(cycles_));
  }

  void plan_phases(const Context& context) {
    const Geometry& g = whole_.geometry;
    for_each_phase(whole_, [&](const ConvArgs& phase) {
      cycles_ += kDirectAlgorithm.cycles(kernels_, phase.geometry, whole_.layout.type, whole_.use);
    });
    const Index threads = context.useful_threads(cycles_);
    needs.threads = greater(needs.threads, threads);
    Index direct_bytes = 0;
    for_each_phase(whole_, [&](const ConvArgs& phase) {
      const Split split = kDirectAlgorithm.split(kernels_, phase, threads);
      if (split.row_parts > split_.row_parts) split_ = split;
      direct_bytes = greater(direct_bytes, kDirectAlgorithm.scratch_bytes(kernels_, phase));
    });
    // A product for each short row of outputs would read the weights too often.
    constexpr Index kLongRow = 8 * kTileRows;
    const Index pixels = sizes[0] * z_[0].axis.output * y_[0].axis.output * x_[0].axis.output;
    if (x_[0].axis.output < lesser(pixels, kLongRow)) {
      gathered_bytes_ =
          round_up(ceil_div(pixels, split_.row_parts) * g.outputs() * size_of(whole_.output.type), kCacheLine);
    }
    needs.thread_bytes = gathered_bytes_ + direct_bytes;
    needs.precomputed_key.bias = product_->bias_type();
  }

  template <class Visit>
  void for_each_phase(const ConvArgs& whole, Visit visit) const {
    const Geometry& g = whole.geometry;
    const Index rank = sizes.size() - 2, inputs = g.plane_inputs();
    const Index along_x = output_strides_[rank + 1], along_y = rank > 1 ? output_strides_[rank] : 0,
                along_z = rank > 2 ? output_strides_[2] : 0;
    ConvArgs phase = whole;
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
          phase.output = {nullptr,
                          whole.output.type,
                          output_strides_[0],
                          g.y.stride * along_y,
                          g.x.stride * along_x,
                          output_strides_[1],
                          g.z.stride * along_z,
                          z.axis.output};
          if (whole.panels) {
            const Index first = z.first_output * along_z + y.first_output * along_y + x.first_output * along_x;
            const Index earlier_taps = y.earlier_taps * g.x.kernel * g.z.kernel +
                                       y.taps * (x.earlier_taps * g.z.kernel + x.taps * z.earlier_taps);
            phase.output.data = whole.output.data + first * size_of(whole.output.type);
            phase.panels = whole.panels + earlier_taps * inputs * kPanel * size_of(whole.layout.type);
          }
          visit(phase);
        }
      }
    }
  }

  void run_block(const ConvArgs& phase, Range pixels, Range panels, std::byte* scratch) const {
    if (!gathered_bytes_) return run_direct_block(phase, pixels, panels, scratch);
    const Geometry& g = phase.geometry;
    const Matrix gathered{scratch, phase.output.type, g.outputs(), 1};
    ConvArgs dense = phase;
    dense.output =
        Image::dense(offset(gathered, -pixels.begin, 0).data, gathered.type, g.y.output, g.x.output, g.outputs());
    run_direct_block(dense, pixels, panels, scratch + gathered_bytes_);
    phase.layout.for_each_group(panels, [&](Index group, Range columns, Index) {
      const Index channel = group * g.group_outputs + columns.begin;
      phase.for_each_output_run(pixels, {channel, channel + length(columns)}, [&](Range run, const OutputBlock& out) {
        kernels_.movement->copy(offset(gathered, run.begin - pixels.begin, channel),
                                {out.data, out.type, out.stride, 1}, out.rows, out.columns);
      });
    });
  }

  const Kernels& kernels_;
  Slot input_slot_, prepared_, slopes_;
  Channels bias_;
  bool channels_last_;
  bool is_thin_ = true;  // Then the phases read and write the images where they lie.
  StagedInput input_;
  StagedOutput output_;
  Dims output_strides_;  // Of the image that the phases write.
  ConvArgs whole_;
  std::unique_ptr<Product> product_;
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
