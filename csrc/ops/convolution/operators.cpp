// Reads the arguments of each convolution operator.
#include "ops/convolution/request.h"
#include "ops/list.h"

namespace armops {
namespace {

ConvRequest read_tensors(Arguments& arguments) {
  ConvRequest request{};
  request.input = arguments.tensor();
  request.weight = arguments.tensor();
  request.bias = arguments.optional_tensor();
  return request;
}

std::unique_ptr<Op> make_conv2d(Arguments& arguments, const Context& context) {
  ConvRequest request = read_tensors(arguments);
  const Integers stride = arguments.integers(), padding = arguments.integers(), dilation = arguments.integers();
  const Index groups = arguments.integer();
  const ActivationCode activation = ActivationCode::read(arguments);
  const Index fast_math = arguments.flag(), algorithm = arguments.integer();
  request.quantization = QuantizationArguments::read(arguments);
  request.convolution = Convolution::from_weight(request.weight, stride, padding, dilation);
  request.convolution.groups = groups;
  request.convolution.fast_math = fast_math;
  request.convolution.algorithm = algorithm;
  request.activation = activation;
  return make_ordinary(request, context);
}

std::unique_ptr<Op> make_winograd_conv2d(Arguments& arguments, const Context& context) {
  ConvRequest request = read_tensors(arguments);
  const Integers padding = arguments.integers();
  const ActivationCode activation = ActivationCode::read(arguments);
  const Index fast_math = arguments.flag(), tile = arguments.integer();
  require(is_float(request.input.type), "input is ", request.input.type,
          "; for Winograd it must be float32, float16 or bfloat16");
  request.convolution = Convolution::from_weight(request.weight, Dims{1}, padding, Dims{1});
  request.convolution.fast_math = fast_math;
  request.convolution.algorithm = Index(Algorithm::kWinograd);
  request.tile = tile;
  request.activation = activation;
  return make_ordinary(request, context);
}

std::unique_ptr<Op> make_depthwise_native(Arguments& arguments, const Context& context) {
  ConvRequest request = read_tensors(arguments);
  const Integers stride = arguments.integers(), padding = arguments.integers(), dilation = arguments.integers();
  const ActivationCode activation = ActivationCode::read(arguments);
  const bool ceil_mode = arguments.flag();
  request.quantization = QuantizationArguments::read(arguments);
  Convolution& layer = request.convolution = Convolution::from_weight(request.weight, stride, padding, dilation);
  layer.groups = ImageShape("input", request.input, 2).sizes[1];
  require(layer.groups > 0 && layer.group_channels == 1 && layer.out_channels % layer.groups == 0, "weight has shape ",
          request.weight.sizes, "; for ", layer.groups, " input channels it must be [", layer.groups,
          " * multiplier, 1, KH, KW]");
  layer.algorithm = Index(Algorithm::kDepthwise);
  layer.ceil_mode = ceil_mode;
  request.activation = activation;
  return make_ordinary(request, context);
}

// The arguments that ARMOPS_CONVOLUTION names.
class ConvolutionArguments {
 public:
  explicit ConvolutionArguments(Arguments& a)
      : weight_shape_(a.integers()),
        stride_(a.integers()),
        padding_(a.integers()),
        dilation_(a.integers()),
        groups_(a.integer()),
        transposed_(a.flag()),
        output_padding_(a.integers()),
        algorithm_(a.integer()),
        fast_math_(a.flag()),
        layout_(a.integer()) {}

  Convolution checked() const {
    Convolution layer =
        Convolution::from_lists(weight_shape_, stride_, padding_, dilation_, output_padding_, transposed_);
    layer.groups = groups_;
    layer.algorithm = algorithm_;
    layer.fast_math = fast_math_;
    layer.layout = layout_;
    layer.check();
    return layer;
  }

 private:
  Integers weight_shape_, stride_, padding_, dilation_;
  Index groups_;
  bool transposed_;
  Integers output_padding_;
  Index algorithm_;
  bool fast_math_;
  Index layout_;
};

std::unique_ptr<Op> make_prepared(Arguments& arguments, const Context& context) {
  ConvRequest request{};
  request.input = arguments.tensor();
  request.prepared = arguments.tensor();
  request.bias = arguments.optional_tensor();
  request.residual = arguments.optional_tensor();
  const ConvolutionArguments layer(arguments);
  const ActivationCode activation = ActivationCode::read(arguments);
  request.slopes = arguments.optional_tensor();
  request.residual_last = arguments.flag();
  request.gate = arguments.optional_tensor();
  request.quantization = QuantizationArguments::read(arguments);
  request.float_output = arguments.flag();
  request.rounds_once = arguments.flag();
  request.table = arguments.integers();
  request.table_step = arguments.real();
  request.convolution = layer.checked();
  request.activation = activation;
  return make_convolution(request, context);
}

std::unique_ptr<Op> make_best_form(Arguments& arguments, const Context& context) {
  ConvRequest request{};
  request.plans_only = true;
  request.input = arguments.tensor();
  request.weight = arguments.tensor();
  request.convolution = ConvolutionArguments(arguments).checked();
  request.runner_up = arguments.integer();
  request.byte_price = arguments.real();
  check_range("runner_up", request.runner_up, 0);
  request.convolution.check_weight(request.weight);
  return make_convolution(request, context);
}

}  // namespace

const Operator operators::conv2d{
    "conv2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=1, int[2] padding=0, int[2] dilation=1, "
    "int groups=1, " ARMOPS_ACTIVATION ", bool fast_math=False, int algorithm=0, " ARMOPS_QUANTIZATION ") -> Tensor",
    make_conv2d};

const Operator operators::winograd_conv2d{
    "winograd_conv2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] padding=0, " ARMOPS_ACTIVATION
    ", bool fast_math=False, int tile=0) -> Tensor",
    make_winograd_conv2d};

const Operator operators::depthwise_native{
    "depthwise_native(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=1, int[2] padding=0, "
    "int[2] dilation=1, " ARMOPS_ACTIVATION ", bool ceil_mode=False, " ARMOPS_QUANTIZATION ") -> Tensor",
    make_depthwise_native};

// `weight_shape` is the outputs, the inputs of a group and the kernel, for a transposed layer too. `padding` is before
// and after each dimension.
#define ARMOPS_CONVOLUTION                                                                                 \
  "int[] weight_shape, int[] stride, int[] padding, int[] dilation, int groups=1, bool transposed=False, " \
  "int[] output_padding=[0], int algorithm=0, bool fast_math=False, int layout=1"

// activation(convolution(input * gate) + bias + residual), on weights from _prepare_convolution. `slopes` are a leaky
// ReLU's for each channel, and `residual_last` adds the residual after the activation.
// In 8 bits the bias is int32, in units of input scale times weight scale. The residual is 8-bit, and a clamp's bounds
// are real values. The output has the input's type, or with `float_output` is float32 and may have any activation.
// `rounds_once` is a cheaper requantisation for int8. With it, an 8-bit output may take any activation as a `table`,
// whose segments are `table_step` wide.
const Operator operators::convolution{
    "_convolution(Tensor input, Tensor prepared, Tensor? bias, Tensor? residual, " ARMOPS_CONVOLUTION
    ", " ARMOPS_ACTIVATION ", Tensor? slopes=None, bool residual_last=False, Tensor? gate=None, " ARMOPS_QUANTIZATION
    ", bool float_output=False, bool rounds_once=False, int[] table=[0], float table_step=0.) -> Tensor",
    make_prepared};

// choose.h says what the last two arguments do.
const Operator operators::best_form{"best_form(Tensor input, Tensor weight, " ARMOPS_CONVOLUTION
                                    ", int runner_up, float byte_price) -> Tensor",
                                    make_best_form};

}  // namespace armops
