#include "ops/checks.h"
#include "ops/copy/copy.h"
#include "ops/copy/staged.h"
#include "ops/list.h"

namespace armops {
namespace {

struct Request {
  Tensor input, other;
  Reals scales;
  Integers zero_points;
  Index type;
  bool channels_last;
  ActivationCode activation;
};

class RescaleOp final : public Op {
 public:
  RescaleOp(const Request& r, const Context& context) : kernels_(context.kernels), channels_last_(r.channels_last) {
    require(r.scales.size() == 3 && r.zero_points.size() == 3, "scales has ", r.scales.size(),
            " values and zero_points has ", r.zero_points.size(), "; each must have 3");
    check_range("dtype", r.type, 0);
    type = DType(r.type);
    args_.input_encoding = checked_encoding("input", r.input.type, r.scales[0], r.zero_points[0]);
    if (r.other.defined) args_.other_encoding = checked_encoding("other", r.other.type, r.scales[1], r.zero_points[1]);
    args_.output_encoding = checked_encoding("output", type, r.scales[2], r.zero_points[2]);
    const Activation activation = r.activation.checked();
    require(is_clamp(activation), "activation is not a clamp; it must be relu, relu6 or hardtanh");
    args_.clamp = clamp_of(activation);
    args_.count = checked_product("input", r.input.sizes);
    check_shape("other", r.other, r.input.sizes);
    require(!r.channels_last || r.input.rank() == 4, "input has shape ", r.input.sizes,
            "; for channels_last it must have 4 dimensions");
    sizes = r.input.sizes;
    strides = r.channels_last ? channels_last_strides(sizes) : contiguous_strides(sizes);
    if (is_empty()) return;
    needs.threads = context.useful_threads(cycles());
    const auto in_order = [&](const Tensor& tensor) {
      const bool copies = tensor.defined && !has_strides(sizes, tensor.strides, strides);
      return StagedInput(context, tensor, copies, tensor.type, strides, needs);
    };
    input_ = in_order(r.input);
    other_ = in_order(r.other);
  }

  Summary summary() const override {
    return {.algorithm = "rescale",
            .isa = kernels_.single->gemm.isa,
            .channels_last = channels_last_,
            .split = {tasks(), 1, tasks(), 1},
            .cycles = cycles()};
  }
  std::optional<Locality> locality() const override { return pointwise_locality(sizes, strides); }

  void run(const Operands& operands, const Team& team) const override {
    const std::byte *input = input_.fetch(operands, team), *other = other_.fetch(operands, team);
    team.run(tasks(), [&](Index task, std::byte*) {
      const Index first = task * kTaskValues;
      RescaleArgs args = args_;
      args.input = input + first * size_of(args.input_encoding.type);
      args.other = other ? other + first * size_of(args.other_encoding.type) : nullptr;
      args.output = operands.output + first * size_of(type);
      args.count = lesser(kTaskValues, args_.count - first);
      kernels_.movement->rescale(args);
    });
  }

 private:
  static constexpr Index kTaskValues = 16 * kKiB;

  Index tasks() const { return ceil_div(args_.count, kTaskValues); }
  double cycles() const { return double(args_.count) / 4; }

  const Kernels& kernels_;
  bool channels_last_;
  StagedInput input_, other_;
  RescaleArgs args_ = {};
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  const Request request{a.tensor(), a.optional_tensor(),    a.reals(), a.integers(), a.integer(),
                        a.flag(),   ActivationCode::read(a)};
  return std::make_unique<RescaleOp>(request, context);
}

}  // namespace

// Quantises, dequantises or adds: clamp(input + other), each of the three float32 or 8-bit. Scales and zero points are
// those of the input, `other` and the output, and are ignored for float32. `other` has the input's shape.
const Operator operators::rescale{
    "_rescale(Tensor input, Tensor? other, float[] scales, int[] zero_points, int dtype, "
    "bool channels_last=False, " ARMOPS_ACTIVATION ") -> Tensor",
    make};

}  // namespace armops
