#include "ops/checks.h"
#include "ops/convolution/form.h"
#include "ops/list.h"

namespace armops {
namespace {

Filter checked_filter(const Tensor& weight, Index groups) {
  check_served_type("weight", weight.type);
  require(weight.rank() == 4, "weight has shape ", weight.sizes,
          "; it must have 4 dimensions: [outputs, inputs / groups, height, width]");
  for (const Index size : weight.sizes) check_range("a size of weight", size, 1);
  checked_product("weight", weight.sizes);
  check_range("groups", groups, 1);
  require(weight.sizes[0] % groups == 0, "groups is ", groups, "; it must divide the weight's ", weight.sizes[0],
          " output channels");
  return {groups, weight.sizes[1], weight.sizes[0] / groups, weight.sizes[2], weight.sizes[3], weight.type};
}

class PrepareOp final : public Op {
 public:
  PrepareOp(const Tensor& weight, Index groups, Index form, const Context& context)
      : kernels_(context.kernels),
        filter_(checked_filter(weight, groups)),
        form_(Form::from_code(form, filter_)),
        weight_(weight.slot),
        weight_sizes_(weight.sizes),
        weight_strides_(weight.strides) {
    type = DType::kUInt8;
    sizes = {prepared_header(filter_, form_).bytes};
    strides = {1};
    needs.threads = context.useful_threads(tuning::kPrepareCycles * double(sizes[0]) / 4);
  }

  Summary summary() const override {
    return {.algorithm = "prepare", .isa = kernels_.name, .form = form_.code(), .prepared_bytes = sizes[0]};
  }

  void run(const Operands& operands, const Team& team) const override {
    const Tensor weight{true, operands[weight_], filter_.type, weight_sizes_, weight_strides_};
    prepare_filter(kernels_, weight, filter_, form_, operands.output, team);
  }

 private:
  const Kernels& kernels_;
  Filter filter_;
  Form form_;
  Slot weight_;
  Dims weight_sizes_, weight_strides_;
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  const Tensor weight = arguments.tensor();
  const Index groups = arguments.integer(), form = arguments.integer();
  return std::make_unique<PrepareOp>(weight, groups, form, context);
}

}  // namespace

// `weight` is that of an ordinary 2-D layer, as Convolution::filter describes it, and `form` is from best_form.
const Operator operators::prepare_convolution{"_prepare_convolution(Tensor weight, int groups, int form) -> Tensor",
                                              make};

}  // namespace armops
