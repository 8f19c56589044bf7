// The checks and the plan that every convolution operator shares.
#pragma once

#include <algorithm>

#include "conv/chain.h"
#include "conv/plan.h"
#include "core/scratch.h"
#include "operators/layer.h"

namespace armops {

struct QuantizationArguments {
  Reals scales;
  Integers zero_points;
  Tensor channel_scales;

  static QuantizationArguments read(Arguments& a) { return {a.reals(), a.integers(), a.optional_tensor()}; }
  bool given() const {
    return !scales.empty() || channel_scales.defined || std::ranges::any_of(zero_points, std::identity{});
  }
};

// What any of the convolution operators was asked. Either `weight` or `prepared` is defined, or else a form is given.
struct ConvRequest {
  Tensor input, weight, prepared, bias, residual;
  Layer layer;
  double activation_a = 0, activation_b = 0;
  QuantizationArguments quantization;
  bool float_output = false;
  bool plans_only = false;  // The layer is planned apart from its quantisation, for weights that are prepared once.
  std::optional<PreparedHeader> header;

  void read_prepared(Integers integers) {
    layer = Layer::from_integers(integers);
    check_prepared_tensor(prepared);
    // An empty tensor has no data either, so the input tells a real call from a planned one.
    if (prepared.data || input.data) header = read_header(prepared.data, prepared.sizes[0]);
  }
};

class ConvCall final : public Call {
 public:
  ConvCall(const ConvRequest& request, const Context& context) : request_(request), context_(context) {
    const Layer& layer = request.layer;
    const Tensor& input = request.input;
    layer.check();
    const ImageShape input_shape("input", input);
    check_served_type("input", input.type);
    Convolution& conv = conv_;
    conv.geometry = layer.geometry(input_shape);
    conv.activation = ActivationCode{layer.activation, request.activation_a, request.activation_b}.checked();
    filter_ = layer.filter(weight_type());
    shape_output(conv.geometry, input_shape);
    check_shape("bias", request.bias, Dims{layer.out_channels});
    check_shape("residual", request.residual, sizes);
    is_8bit(input.type) ? check_8bit(conv.activation) : check_float();

    const Kernels& kernels = context.kernels;
    const bool single_use = request.weight.defined && !request.plans_only;
    form_ = request.header ? Form::from_code(request.header->form, filter_)
                           : choose_form(kernels, conv.geometry, filter_, layer.preferences(), single_use);
    if (request.prepared.data) check_header(*request.header, prepared_header(filter_, form_));
    use_ = request.header ? choose_use(kernels, conv.geometry, form_, layer.preferences()) : form_;
    if (conv.geometry.batch == 0) return;
    const Tensor output{true, nullptr, type, sizes, strides};
    conv.input = input_shape.image(input);
    conv.output = ImageShape("the output", output).image(output);
    conv.has_residual = request.residual.defined;
    if (conv.has_residual) conv.residual = ImageShape("residual", request.residual).image(request.residual);
    plan_.emplace(kernels, conv, filter_, use_, context.threads);
  }

  Summary summary() const override {
    return {algorithm_name(filter_, use_),         isa_name(context_.kernels, filter_, use_), form_.code(),
            prepared_header(filter_, form_).bytes, plan_ ? plan_->scratch_bytes() : 0,        channels_last_,
            plan_ ? plan_->split() : Split{}};
  }

  void run(std::byte* output, Launch launch) const override {
    std::byte* prepared = request_.prepared.data;
    if (request_.weight.defined) {
      prepared = reserve_outer_scratch(prepared_header(filter_, form_).bytes);
      prepare_filter(context_.kernels, request_.weight, filter_, form_, prepared, context_.threads, launch);
    }
    plan_->run(output, prepared, request_.bias, quantization_, launch);
  }

  bool is_channels_last() const { return channels_last_; }
  // For prepared float weights.
  Link link() const { return {conv_, filter_, use_, request_.prepared.data, request_.bias}; }

 private:
  DType weight_type() const {
    const DType input = request_.input.type;
    if (!request_.weight.defined && !request_.header) {
      // A fake prepared tensor does not say, but a zero point may.
      const Integers zero_points = request_.quantization.zero_points;
      return is_8bit(input) && (zero_points.size() < 2 || zero_points[1] < 128) ? DType::kInt8 : input;
    }
    const DType weight = request_.weight.defined ? request_.weight.type : request_.header->type;
    require(weight == input || (is_8bit(input) && weight == DType::kInt8),
            request_.weight.defined ? "weight" : "prepared", " is ", weight, "; for this input it must be ", input,
            input == DType::kUInt8 ? " or int8" : "");
    return weight;
  }

  void shape_output(const Geometry& g, const ImageShape& input) {
    const Tensor& weight = request_.weight;
    channels_last_ = Layout(request_.layer.layout) == Layout::kChannelsLast;
    if (Layout(request_.layer.layout) == Layout::kLikeInput && g.batch > 0) {
      channels_last_ = suggests_channels_last(input.sizes, input.strides) ||
                       (weight.defined && suggests_channels_last(weight.sizes, weight.strides));
    }
    const Dims batched{g.batch, g.outputs(), g.y.output, g.x.output};
    const Dims batched_strides = channels_last_ ? channels_last_strides(batched) : contiguous_strides(batched);
    type = request_.float_output ? DType::kFloat32 : request_.input.type;
    sizes = Integers(batched).last(request_.input.rank());
    strides = Integers(batched_strides).last(request_.input.rank());
  }

  void check_float() const {
    require(!request_.quantization.given() && !request_.float_output, "quantization was given for a ",
            request_.input.type, " input; it is only for uint8 and int8");
    // Folding a batch norm into prepared weights gives a float32 bias.
    if (!request_.prepared.defined || request_.bias.type != DType::kFloat32) check_type("bias", request_.bias, type);
    check_type("residual", request_.residual, type);
  }

  void check_8bit(const Activation& activation) {
    if (request_.plans_only) return;
    const auto& [scales, zero_points, channel_scales] = request_.quantization;
    const Tensor& residual = request_.residual;
    require(!scales.empty(), "quantization is missing; a ", request_.input.type,
            " input needs its scales and zero points");
    const size_t needed = residual.defined ? 4 : 3, allowed = request_.prepared.defined ? 4 : 3;
    require(scales.size() >= needed && scales.size() <= allowed && zero_points.size() == scales.size(), "scales has ",
            scales.size(), " values and zero_points has ", zero_points.size(), "; each must have ", needed);
    check_type("bias", request_.bias, DType::kInt32);
    check_type("weight_scale", channel_scales, DType::kFloat32);
    check_shape("weight_scale", channel_scales, Dims{request_.layer.out_channels});
    require(!residual.defined || is_8bit(residual.type), "residual is ", residual.type, "; it must be uint8 or int8");
    require(request_.float_output || is_clamp(activation),
            "activation is not a clamp; an 8-bit convolution fuses only relu, relu6 and hardtanh");
    Quantization& q = quantization_;
    q.input = checked_encoding("input", request_.input.type, scales[0], zero_points[0]);
    q.weight = checked_encoding("weight", filter_.type, scales[1], zero_points[1]);
    q.output = checked_encoding("output", type, scales[2], zero_points[2]);
    if (residual.defined) q.residual = checked_encoding("residual", residual.type, scales[3], zero_points[3]);
    q.channel_scales = channel_scales;
    const float ratio = q.input.scale * q.weight.scale / q.output.scale;
    require(channel_scales.defined || ratio < kInfinity, "input_scale * weight_scale / output_scale is ", ratio,
            "; it must be finite");
    const auto reach = [](const Encoding& e) {
      const Index from_lowest = e.zero_point - lowest_8bit(e.type);
      return greater(from_lowest, 255 - from_lowest);
    };
    const Index depth = filter_.group_inputs * filter_.height * filter_.width;
    const Index largest_product = reach(q.input) * reach(q.weight);
    check_sum_fits(depth, largest_product, INT32_MAX);
    // Whoever prepares a layer's weights bounds its bias then, so that a steady call need not.
    if (request_.weight.defined) check_bias_fits(INT32_MAX - depth * largest_product);
  }

  void check_bias_fits(Index limit) const {
    const Tensor& bias = request_.bias;
    for (Index i = 0; bias.data && i < bias.sizes[0]; ++i) {
      const Index value = reinterpret_cast<const int32_t*>(bias.data)[i * bias.strides[0]];
      require(value >= -limit && value <= limit, "bias is ", value, " for channel ", i,
              "; its magnitude must be at most ", limit, " for this layer, or the 32-bit sum could overflow");
    }
  }

  const ConvRequest& request_;
  const Context& context_;
  Convolution conv_ = {};
  Filter filter_;
  Quantization quantization_ = {};
  bool channels_last_;
  Form form_, use_;
  std::optional<ConvPlan> plan_;
};

}  // namespace armops
