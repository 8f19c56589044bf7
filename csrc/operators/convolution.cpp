// Reads the arguments of each convolution operator.
#include "operators/conv_call.h"

namespace armops {
namespace {

class PrepareCall final : public Call {
 public:
  PrepareCall(const Tensor& weight, const Layer& layer, Index form, const Context& context)
      : weight_(weight), context_(context), filter_(layer.filter(weight.type)) {
    layer.check_weight(weight);
    form_ = Form::from_code(form, filter_);
    type = DType::kUInt8;
    sizes = {prepared_header(filter_, form_).bytes};
    strides = {1};
  }

  Summary summary() const override {
    return {algorithm_name(filter_, form_), context_.kernels.name, form_.code(), sizes[0]};
  }

  void run(std::byte* output, Launch launch) const override {
    prepare_filter(context_.kernels, weight_, filter_, form_, output, context_.threads, launch);
  }

 private:
  const Tensor& weight_;
  const Context& context_;
  Filter filter_;
  Form form_;
};

ConvRequest read_tensors(Arguments& arguments) {
  ConvRequest request{};
  request.input = arguments.tensor();
  request.weight = arguments.tensor();
  request.bias = arguments.optional_tensor();
  return request;
}

void set_activation(ConvRequest& request, const ActivationCode& activation) {
  request.layer.activation = activation.code;
  request.activation_a = activation.a;
  request.activation_b = activation.b;
}

}  // namespace

void operators::conv2d(Arguments& arguments, const Context& context, CallUser& user) {
  ConvRequest request = read_tensors(arguments);
  const Integers stride = arguments.integers(), padding = arguments.integers(), dilation = arguments.integers();
  const Index groups = arguments.integer();
  const ActivationCode activation = ActivationCode::read(arguments);
  const Index fast_math = arguments.flag(), algorithm = arguments.integer();
  request.quantization = QuantizationArguments::read(arguments);
  request.layer = Layer::from_weight(request.weight, stride, padding, dilation);
  request.layer.groups = groups;
  request.layer.fast_math = fast_math;
  request.layer.algorithm = algorithm;
  set_activation(request, activation);
  user.use(ConvCall(request, context));
}

void operators::winograd_conv2d(Arguments& arguments, const Context& context, CallUser& user) {
  ConvRequest request = read_tensors(arguments);
  const Integers padding = arguments.integers();
  const ActivationCode activation = ActivationCode::read(arguments);
  const Index fast_math = arguments.flag(), tile = arguments.integer();
  require(is_float(request.input.type), "input is ", request.input.type,
          "; for Winograd it must be float32, float16 or bfloat16");
  request.layer = Layer::from_weight(request.weight, Dims{1}, padding, Dims{1});
  request.layer.fast_math = fast_math;
  request.layer.algorithm = Index(Algorithm::kWinograd);
  request.layer.tile = tile;
  set_activation(request, activation);
  user.use(ConvCall(request, context));
}

void operators::depthwise_native(Arguments& arguments, const Context& context, CallUser& user) {
  ConvRequest request = read_tensors(arguments);
  const Integers stride = arguments.integers(), padding = arguments.integers(), dilation = arguments.integers();
  const ActivationCode activation = ActivationCode::read(arguments);
  const bool ceil_mode = arguments.flag();
  request.quantization = QuantizationArguments::read(arguments);
  Layer& layer = request.layer = Layer::from_weight(request.weight, stride, padding, dilation);
  layer.groups = ImageShape("input", request.input).sizes[1];
  require(layer.groups > 0 && layer.group_channels == 1 && layer.out_channels % layer.groups == 0, "weight has shape ",
          request.weight.sizes, "; for ", layer.groups, " input channels it must be [", layer.groups,
          " * multiplier, 1, KH, KW]");
  layer.algorithm = Index(Algorithm::kDepthwise);
  layer.ceil_mode = ceil_mode;
  set_activation(request, activation);
  user.use(ConvCall(request, context));
}

void operators::prepare_conv2d(Arguments& arguments, const Context& context, CallUser& user) {
  const Tensor weight = arguments.tensor();
  const Integers layer = arguments.integers();
  const Index form = arguments.integer();
  user.use(PrepareCall(weight, Layer::from_integers(layer), form, context));
}

void operators::conv2d_prepared(Arguments& arguments, const Context& context, CallUser& user) {
  ConvRequest request{};
  request.input = arguments.tensor();
  request.prepared = arguments.tensor();
  const Integers layer = arguments.integers();
  request.bias = arguments.optional_tensor();
  request.residual = arguments.optional_tensor();
  request.activation_a = arguments.real();
  request.activation_b = arguments.real();
  request.read_prepared(layer);
  user.use(ConvCall(request, context));
}

void operators::conv2d_int8(Arguments& arguments, const Context& context, CallUser& user) {
  ConvRequest request{};
  request.input = arguments.tensor();
  request.prepared = arguments.tensor();
  const Integers layer = arguments.integers();
  request.quantization = QuantizationArguments::read(arguments);
  request.bias = arguments.optional_tensor();
  request.residual = arguments.optional_tensor();
  request.activation_a = arguments.real();
  request.activation_b = arguments.real();
  request.float_output = arguments.flag();
  require(is_8bit(request.input.type), "input is ", request.input.type, "; it must be uint8 or int8");
  request.read_prepared(layer);
  user.use(ConvCall(request, context));
}

void operators::layer(Arguments& arguments, const Context& context, CallUser& user) {
  ConvRequest request{};
  request.plans_only = true;
  request.input = arguments.tensor();
  request.weight = arguments.tensor();
  request.layer = Layer::from_integers(arguments.integers());
  request.layer.check_weight(request.weight);
  user.use(ConvCall(request, context));
}

void operators::layer_in_form(Arguments& arguments, const Context& context, CallUser& user) {
  ConvRequest request{};
  request.plans_only = true;
  request.input = arguments.tensor();
  request.header.emplace().type = DType(arguments.integer());
  request.layer = Layer::from_integers(arguments.integers());
  request.header->form = int32_t(arguments.integer());
  user.use(ConvCall(request, context));
}

}  // namespace armops
