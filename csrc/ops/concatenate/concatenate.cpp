// In a stretch this usually costs nothing, since the operands are written straight into their pieces.
#include "ops/checks.h"
#include "ops/copy/boxes.h"
#include "ops/exact/exact.h"
#include "ops/list.h"

namespace armops {
namespace {

class ConcatenateOp final : public Op {
 public:
  ConcatenateOp(const std::vector<Tensor>& tensors, Index dim, const Context& context)
      : isa_(context.kernels.single->gemm.isa) {
    require(!tensors.empty(), "tensors is empty; it must have at least one tensor");
    const Tensor& first = tensors[0];
    check_range("dim", dim, 0, first.rank() - 1);
    check_exact_type("tensors", first.type);
    type = first.type;
    sizes = first.sizes;
    Index total = 0;
    for (const Tensor& tensor : tensors) {
      check_type("one of tensors", tensor, type);
      if (tensor.rank() == first.rank()) sizes[dim] = tensor.sizes[dim];
      check_shape("one of tensors", tensor, sizes);
      checked_product("one of tensors", sizes);
      total += sizes[dim];
      checked_product("the output", {total});
    }
    sizes[dim] = total;
    checked_product("the output", sizes);
    strides = context.wanted_strides.empty() ? like_largest(tensors) : Dims(context.wanted_strides);

    Index start = 0;
    for (const Tensor& tensor : tensors) {
      const Index offset = start * strides[dim];
      pieces_.push_back({offset, strides});
      start += tensor.sizes[dim];
      if (element_count(tensor.sizes) > 0) boxes_.add(context, tensor, 0, strides, offset);
    }
    needs.threads = boxes_.threads(context);
  }

  Summary summary() const override { return boxes_.summary(isa_, needs.threads); }
  Storage storage() const override { return {.moves = true}; }
  std::vector<Piece> pieces() const override { return pieces_; }

  void run(const Operands& operands, const Team& team) const override { boxes_.run(operands, team); }

 private:
  // The largest operand has the most to gain from keeping its order, and the fewest sizes of 1 to hide it.
  Dims like_largest(const std::vector<Tensor>& tensors) const {
    const Tensor* largest = &tensors[0];
    for (const Tensor& tensor : tensors) {
      if (element_count(tensor.sizes) >= element_count(largest->sizes)) largest = &tensor;
    }
    return strides_in_order(sizes, memory_order(largest->sizes, largest->strides));
  }

  const char* isa_;
  std::vector<Piece> pieces_;
  Boxes boxes_;
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  const std::vector<Tensor> tensors = arguments.tensors();
  return std::make_unique<ConcatenateOp>(tensors, arguments.integer(), context);
}

}  // namespace

const Operator operators::concatenate{"_concatenate(Tensor[] tensors, int dim) -> Tensor", make};

}  // namespace armops
