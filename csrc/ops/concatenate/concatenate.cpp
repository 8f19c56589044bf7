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
      : kernels_(kernels_for<StreamKernels>(context.kernels.vectors)), isa_(context.kernels.single->gemm.isa) {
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
    if (!is_empty() && strides[dim] == 1) plan_streams(tensors, dim);
  }

  Summary summary() const override { return boxes_.summary(isa_, needs.threads); }
  Storage storage() const override { return {.moves = true}; }
  std::vector<Piece> pieces() const override { return pieces_; }

  void run(const Operands& operands, const Team& team) const override {
    if (streams_.empty()) return boxes_.run(operands, team);
    const Split split = split_rows(elements_.rows(), team.size);
    team.run(split.tasks(), [&](Index task, std::byte*) {
      elements_.for_each_run(split.rows_of(task), elements_.run(), [&](Range run, const auto& offsets) {
        const Index size = size_of(type), streams = Index(streams_.size());
        StreamArgs args{{}, {}, operands.output + offsets[kOutput] * size, 0, 1, streams, length(run), 0, size};
        for (Index i = 0; i < streams; ++i) args.from[i] = operands[streams_[i]] + offsets[i] * size;
        kernels_.interleave(args);
      });
    });
  }

 private:
  static constexpr Index kOutput = kMaxStreams;

  // A few floats that are stacked along the innermost dimension take turns in it.
  void plan_streams(const std::vector<Tensor>& tensors, Index dim) {
    constexpr Index kMinRun = 32;
    const Index count = Index(tensors.size());
    const auto is_one_wide = [&](const Tensor& tensor) { return tensor.sizes[dim] == 1; };
    if (!is_float(type) || count < 2 || count > kMaxStreams || !std::ranges::all_of(tensors, is_one_wide)) return;
    for (const Index other : memory_order(sizes, strides)) {
      RowWalk<kMaxStreams + 1>::Steps steps = {};
      for (Index i = 0; i < count; ++i) steps[i] = tensors[i].strides[other];
      steps[kOutput] = strides[other];
      if (other != dim) elements_.add(sizes[other], steps);
    }
    bool are_adjacent = elements_.run() >= kMinRun && elements_.stride(kOutput) == count;
    for (Index i = 0; i < count; ++i) are_adjacent &= elements_.stride(i) == 1;
    for (Index i = 0; i < count && are_adjacent; ++i) streams_.push_back(tensors[i].slot);
  }

  // The largest operand has the most to gain from keeping its order, and the fewest sizes of 1 to hide it.
  Dims like_largest(const std::vector<Tensor>& tensors) const {
    const Tensor* largest = &tensors[0];
    for (const Tensor& tensor : tensors) {
      if (element_count(tensor.sizes) >= element_count(largest->sizes)) largest = &tensor;
    }
    return strides_in_order(sizes, memory_order(largest->sizes, largest->strides));
  }

  const StreamKernels& kernels_;
  const char* isa_;
  std::vector<Piece> pieces_;
  Boxes boxes_;
  std::vector<Slot> streams_;  // Unless it is empty, these take the boxes' place.
  RowWalk<kMaxStreams + 1> elements_;
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  const std::vector<Tensor> tensors = arguments.tensors();
  return std::make_unique<ConcatenateOp>(tensors, arguments.integer(), context);
}

}  // namespace

const Operator operators::concatenate{"_concatenate(Tensor[] tensors, int dim) -> Tensor", make};

}  // namespace armops
