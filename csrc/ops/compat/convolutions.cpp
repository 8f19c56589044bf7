// The convolutions that programs of releases 0.1 and 0.2 name. They take a 2-D layer as one list of integers.
#include "ops/convolution/request.h"
#include "ops/list.h"

namespace armops {
namespace {

// torch_armops/_compat/operators.py has the same order.
void read_layer(Integers values, double activation_a, double activation_b, ConvRequest& request) {
  Convolution& c = request.convolution;
  request.activation = {0, activation_a, activation_b};
  Index fast_math = 0;
  Index* fields[] = {&c.out_channels,
                     &c.group_channels,
                     &c.y.kernel,
                     &c.x.kernel,
                     &c.y.stride,
                     &c.x.stride,
                     &c.x.before,
                     &c.x.after,
                     &c.y.before,
                     &c.y.after,
                     &c.y.dilation,
                     &c.x.dilation,
                     &c.groups,
                     &c.algorithm,
                     &fast_math,
                     &c.layout,
                     &request.activation.code};
  require(values.size() == std::size(fields), "layer has ", values.size(), " entries; it must have ",
          std::size(fields));
  for (size_t i = 0; i < values.size(); ++i) *fields[i] = values[i];
  check_range("fast_math", fast_math, 0, 1);
  c.fast_math = fast_math;
}

template <bool Quantized>
std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  ConvRequest request{};
  request.input = arguments.tensor();
  request.prepared = arguments.tensor();
  const Integers layer = arguments.integers();
  if (Quantized) request.quantization = QuantizationArguments::read(arguments);
  request.bias = arguments.optional_tensor();
  request.residual = arguments.optional_tensor();
  const double a = arguments.real(), b = arguments.real();
  request.float_output = Quantized && arguments.flag();
  require(!Quantized || is_8bit(request.input.type), "input is ", request.input.type, "; it must be uint8 or int8");
  read_layer(layer, a, b, request);
  return make_convolution(request, context);
}

}  // namespace

const Operator operators::conv2d_prepared{
    "_conv2d_prepared(Tensor input, Tensor prepared, int[] layer, Tensor? bias=None, Tensor? residual=None, "
    "float activation_a=0., float activation_b=0.) -> Tensor",
    make<false>};

const Operator operators::conv2d_int8{
    "_conv2d_int8(Tensor input, Tensor prepared, int[] layer, float[] scales, int[] zero_points, "
    "Tensor? channel_scales=None, Tensor? bias=None, Tensor? residual=None, float activation_a=0., "
    "float activation_b=0., bool float_output=False) -> Tensor",
    make<true>};

}  // namespace armops
