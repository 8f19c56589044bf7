#include "ops/convolution/request.h"

#include <algorithm>

namespace armops {

std::unique_ptr<Op> make_convolution(const ConvRequest& request, const Context& context) {
  if (!request.convolution.transposed) return make_ordinary(request, context);
  return (is_8bit(request.input.type) ? make_transposed_int8 : make_transposed)(request, context);
}

bool QuantizationArguments::given() const {
  return !scales.empty() || channel_scales.defined ||
         std::any_of(zero_points.begin(), zero_points.end(), [](Index each) { return each != 0; });
}

CheckedRequest::CheckedRequest(const ConvRequest& request, const Context& context) : request_(request) {
  const Convolution& layer = request.convolution;
  const Tensor& prepared = request.prepared;
  layer.check();
  check_range("tile", request.tile, 0);
  std::optional<PreparedHeader> header;
  if (prepared.defined) {
    check_prepared_tensor(prepared);
    // An empty tensor has no data either, so the input tells a real call from a planned one.
    if (prepared.data || request.input.data) header = read_header(prepared.data, prepared.sizes[0]);
  }
  const ImageShape input("input", request.input, layer.rank);
  check_served_type("input", input.type);
  conv.geometry = layer.geometry(input, context.band);
  conv.epilogue = {request.activation.checked(), request.residual_last && request.residual.defined};
  filter = layer.filter(weight_type(header));
  shape_output(input, context);
  check_shape("bias", request.bias, Dims{layer.out_channels});
  check_shape("residual", request.residual, sizes);
  is_8bit(input.type) ? check_8bit() : check_float(input, context);
  check_constant("weight", prepared.defined ? prepared : request.weight, context);
  check_constant("bias", request.bias, context);
  check_constant("weight_scale", request.quantization.channel_scales, context);
  if (header) {
    prepared_form = Form::from_code(header->form, filter);
    check_header(*header, prepared_header(filter, *prepared_form));
  }

  conv.input = input.image();
  conv.output = ImageShape("the output", {true, nullptr, type, sizes, strides}, layer.rank).image();
  conv.has_residual = request.residual.defined;
  if (conv.has_residual) conv.residual = ImageShape("residual", request.residual, layer.rank).image();
}

DType CheckedRequest::weight_type(const std::optional<PreparedHeader>& header) const {
  const DType input = request_.input.type;
  if (!request_.weight.defined && !header) {
    // A fake prepared tensor has no header. Its weights are taken for int8, unless only uint8 has their zero point.
    const Integers zero_points = request_.quantization.zero_points;
    return is_8bit(input) && (zero_points.size() < 2 || zero_points[1] < 128) ? DType::kInt8 : input;
  }
  const DType weight = request_.weight.defined ? request_.weight.type : header->type;
  // Only a model's `precision` gives a float32 input 16-bit weights, and those are prepared.
  const bool is_reduced = input == DType::kFloat32 && is_16bit_float(weight) && (header || request_.plans_only);
  require(weight == input || is_reduced || (is_8bit(input) && weight == DType::kInt8),
          request_.weight.defined ? "weight" : "prepared", " is ", weight, "; for this input it must be ", input,
          input == DType::kUInt8 ? " or int8" : "");
  return weight;
}

void CheckedRequest::shape_output(const ImageShape& input, const Context& context) {
  const Geometry& g = conv.geometry;
  const Convolution& layer = request_.convolution;
  const Tensor& weight = request_.weight;
  channels_last = Layout(layer.layout) == Layout::kChannelsLast;
  if (Layout(layer.layout) == Layout::kLikeInput && g.batch > 0 && layer.rank > 1) {
    channels_last = suggests_channels_last(input.sizes, input.strides) ||
                    (weight.defined && suggests_channels_last(weight.sizes, weight.strides));
  }
  Dims batched{input.sizes[0], g.outputs()};
  if (layer.rank > 2) batched.push_back(g.z.output);
  if (layer.rank > 1) batched.push_back(g.y.output);
  batched.push_back(g.x.output);
  const Dims batched_strides = channels_last ? channels_last_strides(batched) : contiguous_strides(batched);
  type = request_.float_output ? DType::kFloat32 : context.output_type.value_or(input.type);
  sizes = Integers(batched).last(request_.input.rank());
  strides = Integers(batched_strides).last(request_.input.rank());
  // A channels-first output is staged whatever its strides, so any others cost no more.
  if (!context.wanted_strides.empty() && !channels_last) strides = context.wanted_strides;
  if (channels_last) strides = context.output_strides(sizes, sizes.size() - 1 - layer.rank, strides);
}

void CheckedRequest::check_float(const ImageShape& input, const Context& context) const {
  if (context.output_type) return;
  require(!request_.quantization.given() && !request_.float_output && !request_.rounds_once && !request_.table_step,
          "quantization was given for a ", input.type, " input; it is only for uint8 and int8");
  // Folding a batch norm into prepared weights gives a float32 bias.
  if (!request_.prepared.defined || request_.bias.type != DType::kFloat32) check_type("bias", request_.bias, type);
  check_type("residual", request_.residual, type);
  if (const Tensor& slopes = request_.slopes; slopes.defined) {
    check_type("slopes", slopes, DType::kFloat32);
    check_shape("slopes", slopes, Dims{request_.convolution.out_channels});
    require(has_strides(slopes.sizes, slopes.strides, Dims{1}), "slopes has the stride ", slopes.strides[0],
            "; it must be contiguous");
    require(conv.epilogue.activation.kind == ActivationKind::kLeakyRelu,
            "slopes was given; the activation must then be leaky_relu");
  }
  if (const Tensor& gate = request_.gate; gate.defined) {
    const Convolution& layer = request_.convolution;
    require(type == DType::kFloat32 && request_.input.rank() == 4 && layer.rank == 2 && layer.groups == 1 &&
                !layer.transposed && conv.geometry.taps() == 1,
            "gate was given; the layer must then be a float32 1x1 convolution of one group, on a batch of images");
    check_type("gate", gate, type);
    check_shape("gate", gate, Dims{input.sizes[0], input.sizes[1], 1, 1});
  }
}

void CheckedRequest::check_8bit() {
  if (request_.plans_only) return;
  require(!request_.slopes.defined && !request_.gate.defined && !request_.residual_last,
          "slopes, gate or residual_last was given for a ", request_.input.type, " input; they are only for floats");
  const auto& [scales, zero_points, channel_scales] = request_.quantization;
  const Tensor& residual = request_.residual;
  require(!scales.empty(), "quantization is missing; a ", request_.input.type,
          " input needs its scales and zero points");
  const size_t needed = residual.defined ? 4 : 3, allowed = request_.prepared.defined ? 4 : 3;
  require(scales.size() >= needed && scales.size() <= allowed && zero_points.size() == scales.size(), "scales has ",
          scales.size(), " values and zero_points has ", zero_points.size(), "; each must have ", needed);
  check_type("bias", request_.bias, DType::kInt32);
  check_type("weight_scale", channel_scales, DType::kFloat32);
  check_shape("weight_scale", channel_scales, Dims{request_.convolution.out_channels});
  require(!residual.defined || is_8bit(residual.type), "residual is ", residual.type, "; it must be uint8 or int8");
  const bool has_table = request_.table_step != 0 && !request_.float_output;
  require(!request_.rounds_once ||
              (request_.input.type == DType::kInt8 && (!residual.defined || residual.type == DType::kInt8)),
          "rounds_once is True; the input and any residual must then be int8");
  require(!has_table || (request_.rounds_once && !residual.defined),
          "table was given; rounds_once must then be True, and residual None");
  require(request_.float_output || has_table || is_clamp(conv.epilogue.activation),
          "activation is not a clamp; an 8-bit convolution fuses only relu, relu6 and hardtanh");
  Quantization& q = quantization;
  q.input = checked_encoding("input", request_.input.type, scales[0], zero_points[0]);
  q.weight = checked_encoding("weight", filter.type, scales[1], zero_points[1]);
  q.output = checked_encoding("output", type, scales[2], zero_points[2]);
  if (residual.defined) q.residual = checked_encoding("residual", residual.type, scales[3], zero_points[3]);
  q.channel_scales = Channels(channel_scales);
  q.rounds_once = request_.rounds_once;
  if (has_table) q.set_table(request_.table, request_.table_step);
  const float ratio = q.input.scale * q.weight.scale / q.output.scale;
  require(channel_scales.defined || ratio < kInfinity, "input_scale * weight_scale / output_scale is ", ratio,
          "; it must be finite");
  const auto reach = [](const Encoding& e) {
    const Index from_lowest = e.zero_point - lowest_8bit(e.type);
    return greater(from_lowest, 255 - from_lowest);
  };
  const Index depth = filter.group_inputs * filter.height * filter.width;
  const Index largest_product = reach(q.input) * reach(q.weight);
  check_sum_fits(depth, largest_product, INT32_MAX);
  // Whoever prepares a layer's weights bounds its bias then, so that a steady call need not.
  if (request_.weight.defined) check_bias_fits(INT32_MAX - depth * largest_product);
}

void CheckedRequest::check_bias_fits(Index limit) const {
  const Tensor& bias = request_.bias;
  for (Index i = 0; bias.data && i < bias.sizes[0]; ++i) {
    const Index value = reinterpret_cast<const int32_t*>(bias.data)[i * bias.strides[0]];
    require(value >= -limit && value <= limit, "bias is ", value, " for channel ", i,
            "; its magnitude must be at most ", limit, " for this layer, or the 32-bit sum could overflow");
  }
}

}  // namespace armops
