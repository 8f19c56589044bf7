// The operators that take a 2-D layer as one list of integers, in the order of Layer::from_integers. Version-1 programs
// call them, and so do our 2-D modules, since each further list would add to the cost of a call.
#include "ops/convolution/plan.h"
#include "ops/convolution/request.h"
#include "ops/list.h"

namespace armops {
namespace {

class PrepareOp final : public Op {
 public:
  PrepareOp(const Tensor& weight, const Layer& layer, Index form, const Context& context)
      : kernels_(context.kernels), weight_(weight.slot), filter_(layer.filter(weight.type)) {
    layer.check_weight(weight);
    weight_sizes_ = weight.sizes;
    weight_strides_ = weight.strides;
    form_ = Form::from_code(form, filter_);
    type = DType::kUInt8;
    sizes = {prepared_header(filter_, form_).bytes};
    strides = {1};
    needs.threads = context.useful_threads(tuning::kPrepareCycles * double(sizes[0]) / 4);
  }

  Summary summary() const override { return {"prepare", kernels_.name, form_.code(), sizes[0]}; }

  void run(const Operands& operands, const Team& team) const override {
    const Tensor weight{true, operands[weight_], filter_.type, weight_sizes_, weight_strides_};
    prepare_filter(kernels_, weight, filter_, form_, operands.output, team);
  }

 private:
  const Kernels& kernels_;
  Slot weight_;
  Dims weight_sizes_, weight_strides_;
  Filter filter_;
  Form form_;
};

std::unique_ptr<Op> make_prepare_conv2d(Arguments& arguments, const Context& context) {
  const Tensor weight = arguments.tensor();
  const Integers layer = arguments.integers();
  const Index form = arguments.integer();
  return std::make_unique<PrepareOp>(weight, Layer::from_integers(layer), form, context);
}

template <bool Quantized>
std::unique_ptr<Op> make_prepared(Arguments& arguments, const Context& context) {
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
  request.layer = Layer::from_integers(layer);
  request.layer.activation.a = a;
  request.layer.activation.b = b;
  return make_ordinary(request, context);
}

}  // namespace

const Operator operators::prepare_conv2d{"_prepare_conv2d(Tensor weight, int[] layer, int form) -> Tensor",
                                         make_prepare_conv2d};

// activation(convolution + bias + residual). The activation's code is in `layer`.
const Operator operators::conv2d_prepared{
    "_conv2d_prepared(Tensor input, Tensor prepared, int[] layer, Tensor? bias=None, Tensor? residual=None, "
    "float activation_a=0., float activation_b=0.) -> Tensor",
    make_prepared<false>};

// The same for 8-bit tensors, as _convolution describes them.
const Operator operators::conv2d_int8{
    "_conv2d_int8(Tensor input, Tensor prepared, int[] layer, float[] scales, int[] zero_points, "
    "Tensor? channel_scales=None, Tensor? bias=None, Tensor? residual=None, float activation_a=0., "
    "float activation_b=0., bool float_output=False) -> Tensor",
    make_prepared<true>};

}  // namespace armops
