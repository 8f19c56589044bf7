// Each rolled dimension is cut in two, and each box that this leaves is one strided copy.
#include "ops/checks.h"
#include "ops/copy/boxes.h"
#include "ops/list.h"

namespace armops {
namespace {

class RollOp final : public Op {
 public:
  RollOp(const Tensor& input, Integers shifts, const Context& context) : isa_(context.kernels.single->gemm.isa) {
    check_served_type("input", input.type);
    require(Index(shifts.size()) == input.rank(), "shifts is ", shifts, "; it must have ", input.rank(), " values");
    checked_product("input", input.sizes);
    type = input.type;
    sizes = input.sizes;
    strides = context.wanted_strides.empty() ? strides_in_order(sizes, memory_order(sizes, input.strides))
                                             : Dims(context.wanted_strides);
    if (!is_empty()) add_boxes(context, input, shifts, 0, sizes, 0, 0);
    needs.threads = boxes_.threads(context);
  }

  Summary summary() const override { return boxes_.summary(isa_, needs.threads); }
  Storage storage() const override { return {.moves = true}; }

  void run(const Operands& operands, const Team& team) const override { boxes_.run(operands, team); }

 private:
  // Cuts a box that starts at those offsets, along `dim` and each dimension after it.
  void add_boxes(const Context& context, const Tensor& input, Integers shifts, Index dim, Dims box, Index from,
                 Index to) {
    if (dim == input.rank())
      return boxes_.add(context, {true, nullptr, type, box, input.strides, input.slot}, from, strides, to);
    const Index size = sizes[dim], wrapping = (shifts[dim] % size + size) % size;
    box[dim] = size - wrapping;
    add_boxes(context, input, shifts, dim + 1, box, from, to + wrapping * strides[dim]);
    box[dim] = wrapping;
    if (wrapping) add_boxes(context, input, shifts, dim + 1, box, from + (size - wrapping) * input.strides[dim], to);
  }

  const char* isa_;
  Boxes boxes_;
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  const Tensor input = arguments.tensor();
  return std::make_unique<RollOp>(input, arguments.integers(), context);
}

}  // namespace

// torch's roll, with a shift for each dimension. The output's dimensions lie in the input's order.
const Operator operators::roll{"_roll(Tensor input, SymInt[] shifts) -> Tensor", make};

}  // namespace armops
