// Each rolled dimension is cut in two, and each box that this leaves is one strided copy.
#include "ops/checks.h"
#include "ops/copy/strided_copy.h"
#include "ops/list.h"

namespace armops {
namespace {

class RollOp final : public Op {
 public:
  RollOp(const Tensor& input, Integers shifts, const Context& context)
      : slot_(input.slot), isa_(context.kernels.single->gemm.isa) {
    check_served_type("input", input.type);
    require(Index(shifts.size()) == input.rank(), "shifts is ", shifts, "; it must have ", input.rank(), " values");
    checked_product("input", input.sizes);
    type = input.type;
    sizes = input.sizes;
    strides = context.wanted_strides.empty() ? strides_in_order(sizes, memory_order(sizes, input.strides))
                                             : Dims(context.wanted_strides);
    if (!is_empty()) add_boxes(context, input, shifts, 0, sizes, 0, 0);
  }

  Summary summary() const override { return {.algorithm = "copy", .isa = isa_, .split = split_, .cycles = cycles_}; }
  Storage storage() const override { return {.moves = true}; }

  void run(const Operands& operands, const Team& team) const override {
    for (const Box& box : boxes_)
      box.copy.run(operands[slot_] + box.from * size_of(type), operands.output + box.to * size_of(type), team);
  }

 private:
  struct Box {
    Index from, to;
    StridedCopy copy;
  };

  // Cuts a box that starts at those offsets, along `dim` and each dimension after it.
  void add_boxes(const Context& context, const Tensor& input, Integers shifts, Index dim, Dims box, Index from,
                 Index to) {
    if (dim == input.rank()) {
      const StridedCopy copy(context, {true, nullptr, type, box, input.strides}, type, strides);
      boxes_.push_back({from, to, copy});
      needs.threads = greater(needs.threads, copy.threads());
      if (copy.split().tasks() > split_.tasks()) split_ = copy.split();
      cycles_ += copy.cycles();
      return;
    }
    const Index size = sizes[dim], wrapping = (shifts[dim] % size + size) % size;
    box[dim] = size - wrapping;
    add_boxes(context, input, shifts, dim + 1, box, from, to + wrapping * strides[dim]);
    box[dim] = wrapping;
    if (wrapping) add_boxes(context, input, shifts, dim + 1, box, from + (size - wrapping) * input.strides[dim], to);
  }

  Slot slot_;
  const char* isa_;
  std::vector<Box> boxes_;
  Split split_ = {};
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  const Tensor input = arguments.tensor();
  return std::make_unique<RollOp>(input, arguments.integers(), context);
}

}  // namespace

// torch's roll, with a shift for each dimension. The output's dimensions lie in the input's order.
const Operator operators::roll{"_roll(Tensor input, SymInt[] shifts) -> Tensor", make};

}  // namespace armops
