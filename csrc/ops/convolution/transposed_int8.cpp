// An 8-bit transposed convolution. Each phase of its stride is an ordinary layer, whose weights are copied out of the
// prepared ones: they need sums of their own, and may start anywhere in a word of four.
#include <cstring>

#include "core/scratch.h"
#include "ops/convolution/phases.h"
#include "ops/convolution/plan.h"
#include "ops/convolution/request.h"
#include "ops/product/multiply_int8.h"

namespace armops {
namespace {

class TransposedInt8Op final : public Op {
 public:
  TransposedInt8Op(const ConvRequest& request, const Context& context)
      : kernels_(context.kernels), input_(request.input.slot), prepared_(request.prepared.slot), bias_(request.bias) {
    const CheckedRequest checked(request, context);
    require(request.convolution.rank == 2 && request.input.rank() == 4, "input has shape ", request.input.sizes,
            "; for an 8-bit transposed layer it must be [N, C, H, W]");
    require(!request.residual.defined, "residual was given; for a transposed layer it must be None");
    require(!checked.prepared_form || checked.prepared_form->code() == 0, "prepared has form ",
            checked.prepared_form.value_or(Form{}).code(), "; for a transposed layer it must be 0");
    type = checked.type;
    sizes = checked.sizes;
    strides = checked.strides;
    require(request.plans_only || (checked.filter.type == DType::kInt8 && checked.quantization.weight.zero_point == 0),
            "the weights' zero point is ", checked.quantization.weight.zero_point, " in ", checked.filter.type,
            "; for a transposed layer it must be 0 in int8");
    layout_ = panel_layout(checked.filter, {});
    summary_ = {.algorithm = "transposed",
                .isa = kernels_.int8->gemm.isa,
                .prepared_bytes = kHeaderBytes + layout_.bytes(),
                .channels_last = checked.channels_last};
    if (is_empty() || request.plans_only) return;
    const Geometry& g = checked.conv.geometry;
    const std::vector<Phase> down = phases_of(g.y), across = phases_of(g.x);
    // All phases are packed or none, so that plans with the same phases lay out their precomputed data alike.
    const Index fewest_pixels = g.batch * down.back().axis.output * across.back().axis.output;
    Context phase_context = context;
    phase_context.is_kept = packed_panel_bytes(kernels_, layout_, fewest_pixels, context.is_kept) > 0;
    Offsets precomputed;
    for (const Phase& y : down) {
      for (const Phase& x : across) add_phase(phase_context, checked, y, x, precomputed);
    }
    needs.precomputed_bytes = precomputed.total();
    needs.precomputed_key = {.rearranges_weights = phase_context.is_kept,
                             .phases_down = Index(down.size()),
                             .phases_across = Index(across.size())};
  }

  Summary summary() const override { return summary_; }

  void precompute(const Operands& operands, const Team&) const override {
    for (const Part& part : parts_) {
      std::byte* panels = operands.precomputed + part.panels;
      copy_weights(operands[prepared_] + kHeaderBytes, part, panels);
      part.plan->precompute(operands, panels, operands.precomputed + part.precomputed);
    }
  }

  void run(const Operands& operands, const Team& team) const override {
    for (const Part& part : parts_) {
      ConvAddresses addresses{};
      addresses.input = operands[input_];
      addresses.output = operands.output + part.first_output * size_of(type);
      addresses.panels = operands.precomputed + part.panels;
      addresses.precomputed = operands.precomputed + part.precomputed;
      part.plan->run(addresses, team);
    }
  }

 private:
  struct Part {
    std::unique_ptr<ConvPlan> plan;
    PanelLayout layout;
    Index first_row, rows;  // Of its weights, among the prepared ones.
    Index first_output;
    Index panels, precomputed;  // In the op's precomputed data.
  };

  void add_phase(const Context& context, const CheckedRequest& checked, const Phase& y, const Phase& x,
                 Offsets& precomputed) {
    const Geometry& whole = checked.conv.geometry;
    ConvArgs conv = checked.conv;
    conv.geometry.y = y.axis;
    conv.geometry.x = x.axis;
    conv.output.y *= whole.y.stride;
    conv.output.x *= whole.x.stride;
    // A phase that no tap reaches has weights of zero.
    Filter filter = checked.filter;
    filter.height = y.axis.kernel;
    filter.width = x.axis.kernel;
    Part part{std::make_unique<ConvPlan>(context, conv, filter, true, bias_, checked.quantization, Algorithm::kDirect),
              panel_layout(filter, {}),
              (y.earlier_taps * whole.x.kernel + y.taps * x.earlier_taps) * whole.group_inputs,
              y.taps * x.taps * whole.group_inputs,
              y.first_output * strides[2] + x.first_output * strides[3],
              0,
              0};
    part.panels = precomputed.take(part.layout.bytes());
    part.precomputed = precomputed.take(part.plan->needs().precomputed_bytes);
    needs.threads = greater(needs.threads, part.plan->needs().threads);
    needs.thread_bytes = greater(needs.thread_bytes, part.plan->needs().thread_bytes);
    summary_.cycles += part.plan->cycles();
    if (parts_.empty()) summary_.split = part.plan->split();
    parts_.push_back(std::move(part));
  }

  void copy_weights(const std::byte* prepared, const Part& part, std::byte* panels) const {
    std::memset(panels, 0, part.layout.sums_offset());
    for (Index panel = 0; panel < layout_.panels(); ++panel) {
      const std::byte* from = prepared + panel * layout_.panel_bytes();
      std::byte* to = panels + panel * part.layout.panel_bytes();
      for (Index row = 0, source = part.first_row; row < part.rows; ++row, ++source) {
        for (Index i = 0; i < kPanel; ++i) to[row * kPanel + i] = from[(source / 4 * kPanel + i) * 4 + source % 4];
      }
      kernels_.int8->pack(to, part.layout.depth, 0,
                          buffer_at<int32_t>(panels, part.layout.sums_offset()) + panel * kPanel);
    }
  }

  const Kernels& kernels_;
  Slot input_, prepared_;
  Channels bias_;
  PanelLayout layout_;
  Summary summary_;
  std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<Op> make_transposed_int8(const ConvRequest& request, const Context& context) {
  return std::make_unique<TransposedInt8Op>(request, context);
}

}  // namespace armops
