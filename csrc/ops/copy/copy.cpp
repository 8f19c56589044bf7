#include "ops/copy/copy.h"

#include "ops/copy/strided_copy.h"

namespace armops {
namespace {

class CopyOp final : public Op {
 public:
  CopyOp(const Tensor& input, const Context& context) : input_(input.slot), isa_(context.kernels.single->gemm.isa) {
    require(stored_size_of(input.type), "input is ", input.type,
            "; it must be a float, int32, int64, bool or 8-bit tensor");
    type = input.type;
    sizes = input.sizes;
    strides = context.wanted_strides;
    if (is_empty()) return;
    locality_ = pointwise_locality(sizes, input.strides);
    copy_.emplace(context, input, type, strides);
    needs.threads = copy_->threads();
  }

  Summary summary() const override {
    return {.algorithm = "copy",
            .isa = isa_,
            .split = copy_ ? copy_->split() : Split{},
            .cycles = copy_ ? copy_->cycles() : 0};
  }
  std::optional<Locality> locality() const override { return locality_; }
  void run(const Operands& operands, const Team& team) const override {
    copy_->run(operands[input_], operands.output, team);
  }

 private:
  Slot input_;
  const char* isa_;
  std::optional<Locality> locality_;
  std::optional<StridedCopy> copy_;
};

}  // namespace

std::unique_ptr<Op> make_copy(Arguments& arguments, const Context& context) {
  return std::make_unique<CopyOp>(arguments.tensor(), context);
}

std::optional<Locality> pointwise_locality(Integers sizes, Integers strides) {
  for (const Index dim : memory_order(sizes, strides)) {
    if (sizes[dim] > 1 && (dim > 0 || sizes.size() <= 2)) return Locality{dim, {sizes[dim], sizes[dim]}};
  }
  return {};
}

}  // namespace armops
