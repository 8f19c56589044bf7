// The op of every convolution that is not transposed.
#include "ops/convolution/gate.h"
#include "ops/convolution/request.h"
#include "ops/convolution/winograd_tiling.h"
#include "ops/product/blas.h"

namespace armops {
namespace {

class ConvolutionOp final : public Op {
 public:
  ConvolutionOp(const ConvRequest& request, const Context& context)
      : kernels_(context.kernels),
        input_(request.input.slot),
        weight_(request.weight.slot),
        prepared_(request.prepared.slot),
        residual_(request.residual.slot),
        slopes_(request.slopes.slot) {
    CheckedRequest checked(request, context);
    type = checked.type;
    sizes = checked.sizes;
    strides = checked.strides;
    channels_last_ = checked.channels_last;
    filter_ = checked.filter;
    ConvArgs& conv = checked.conv;
    choose(request, checked, context.threads);
    if (conv.geometry.batch == 0) return;

    conv.use = use_;
    if (request.gate.defined) gate_.emplace(context, request.gate, conv, filter_);
    needs = plan_
                .emplace(context, gate_ ? gate_->layer() : conv, filter_, !gate_, Channels(request.bias),
                         checked.quantization, request.preferences().algorithm)
                .needs();
    if (gate_) needs.shared_bytes = gate_->shared_bytes();
    if (request.weight.defined && !request.plans_only) {
      weight_sizes_ = request.weight.sizes;
      weight_strides_ = request.weight.strides;
      prepared_offset_ = needs.precomputed_bytes;
      needs.precomputed_bytes += prepared_header(filter_, form_).bytes;
      needs.precomputed_key.form = form_.code();
    }
    // Each band would transform transient weights again.
    if (!use_.is_transient && sizes.size() == request.convolution.rank + 2)
      locality_ = locality_of(conv.geometry, request.convolution.rank);
  }

  Summary summary() const override {
    const Index tile = plan_ ? plan_->integer_tile() : 0;
    return {.algorithm = tile ? "winograd F(" + std::to_string(tile) + ",3)" : algorithm_name(kernels_, filter_, use_),
            .isa = isa(),
            .form = form_.code(),
            .prepared_bytes = prepared_header(filter_, form_).bytes,
            .channels_last = channels_last_,
            .split = plan_ ? plan_->split() : Split{},
            .cycles = plan_ ? plan_->cycles() * double(gate_ ? gate_->passes() : 1) : 0,
            .arithmetic = reduced_arithmetic(gemm())};
  }
  Storage storage() const override { return storage_for(gemm(), input_, residual_, gate_ ? bit_of(gate_->slot()) : 0); }
  std::optional<Locality> locality() const override { return locality_; }

  void precompute(const Operands& operands, const Team& team) const override {
    if (weight_ != kNoSlot) {
      const Tensor weight{true, operands[weight_], filter_.type, weight_sizes_, weight_strides_};
      prepare_filter(kernels_, weight, filter_, form_, operands.precomputed + prepared_offset_, team);
    }
    plan_->precompute(operands, panels(operands), operands.precomputed);
  }

  void run(const Operands& operands, const Team& team) const override {
    const ConvAddresses addresses{operands[input_],
                                  operands.output,
                                  operands[residual_],
                                  panels(operands),
                                  reinterpret_cast<const float*>(operands[slopes_]),
                                  operands.precomputed,
                                  operands.shared};
    gate_ ? gate_->run(*plan_, addresses, operands, team) : plan_->run(addresses, team);
  }

 private:
  const GemmKernel& gemm() const { return gemm_of(kernels_, filter_.type, use_); }

  void choose(const ConvRequest& request, const CheckedRequest& checked, Index threads) {
    const Geometry& g = checked.conv.geometry;
    Preferences preferences = request.preferences();
    preferences.threads = threads;
    const auto choose_with = [&] {
      const bool single_use = request.weight.defined && !request.plans_only;
      form_ =
          checked.prepared_form ? *checked.prepared_form : choose_form(kernels_, g, filter_, preferences, single_use);
      use_ = checked.prepared_form ? choose_use(kernels_, g, filter_.type, form_, preferences) : form_;
    };
    choose_with();
    if (use_.kind != Form::kWinograd || preferences.algorithm != Algorithm::kAutomatic || request.plans_only) return;
    // Models compare such layers' outputs with whole numbers, or take their roots. Winograd's rounding would show.
    const bool handmade =
        request.weight.data ? is_handmade(request.weight)
                            : request.prepared.data && is_handmade(request.prepared.data, panel_layout(filter_, form_));
    if (!handmade) return;
    preferences.algorithm = Algorithm::kDirect;
    choose_with();
  }

  const char* isa() const {
    const char* own = gemm().isa;
    const bool is_float32 = gemm().operands == DType::kFloat32 && use_.packing == Packing::kFloat32;
    if (!plan_ || !is_float32 || use_.kind == Form::kDepthwise) return own;
    const Index taps = use_.kind == Form::kDirect ? filter_.height * filter_.width : 1;
    return product_isa(own, plan_->split(), needs.threads, filter_.group_outputs, taps * filter_.group_inputs);
  }

  // Along the outermost dimension that has more than one output.
  Locality locality_of(const Geometry& g, Index rank) const {
    const Index from_width = g.z.output > 1 ? 2 : g.y.output > 1 ? 1 : 0;
    const Axis& axis = from_width == 2 ? g.z : from_width == 1 ? g.y : g.x;
    const Index row_pixels = from_width == 2 ? g.y.output * g.x.output : from_width == 1 ? g.x.output : 1;
    Locality locality{rank + 1 - from_width, axis};
    Index pixels = tuning::kBandPixels;
    if (use_.kind == Form::kWinograd) {
      const WinogradTile tile = kWinogradTiles[use_.tile];
      if (from_width < 2) locality.row_step = tile_extent(tile, axis) * axis.phases();
      pixels = greater(pixels, 2 * kTileRows * tile_extent(tile, g.y) * tile_extent(tile, g.x));
    } else if (const Index tile = plan_->integer_tile()) {
      if (from_width < 2) locality.row_step = tile;
      pixels = greater(pixels, 2 * kTileRows * tile * tile);
    } else if (use_.kind == Form::kDepthwise && from_width == 1) {
      locality.row_step = arithmetic_of(kernels_, use_).depthwise.tile_rows * axis.phases();
    }
    locality.min_rows = greater(locality.row_step, ceil_div(pixels, row_pixels));
    return locality;
  }

  const std::byte* panels(const Operands& operands) const {
    return (weight_ == kNoSlot ? operands[prepared_] : operands.precomputed + prepared_offset_) + kHeaderBytes;
  }

  const Kernels& kernels_;
  Slot input_, weight_, prepared_, residual_, slopes_;
  Filter filter_;
  bool channels_last_;
  Form form_, use_;
  std::optional<ConvPlan> plan_;
  std::optional<Gate> gate_;
  std::optional<Locality> locality_;
  // For a weight that is prepared into the precomputed data.
  Dims weight_sizes_, weight_strides_;
  Index prepared_offset_ = 0;
};

}  // namespace

std::unique_ptr<Op> make_ordinary(const ConvRequest& request, const Context& context) {
  return std::make_unique<ConvolutionOp>(request, context);
}

}  // namespace armops
