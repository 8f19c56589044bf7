#include "runtime/writes.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/copy/strided_copy.h"

namespace armops {
namespace {

// Its output is the target's memory, in which it replaces some slices along one dimension.
class WriteOp : public Op {
 public:
  Summary summary() const override { return {"in place", isa_}; }

 protected:
  WriteOp(const Tensor& target, const Tensor& source, Index dim, const Context& context)
      : source_(source.slot), isa_(context.kernels.single->gemm.isa) {
    check_range("dim", dim, 0, target.rank() - 1);
    require(stored_size_of(target.type), "target is ", target.type, "; it must be a type that a stretch stores");
    check_type("source", source, target.type);
    type = target.type, sizes = target.sizes, strides = target.strides;
    Dims expected = sizes;
    if (source.rank() == target.rank()) expected[dim] = source.sizes[dim];
    check_shape("source", source, expected);
    require(element_count(source.sizes) > 0, "source has shape ", source.sizes, "; it must not be empty");
    slice_bytes_ = strides[dim] * stored_size_of(type);
  }

  void plan_copy(const Tensor& part, const Context& context) {
    needs.threads = copy_.emplace(context, part, type, strides).threads();
  }

  Slot source_;
  const char* isa_;
  Index slice_bytes_;
  std::optional<StridedCopy> copy_;
};

// A concatenation whose first operand has room after it.
class AppendOp final : public WriteOp {
 public:
  AppendOp(const Tensor& target, const Tensor& source, Index dim, const Context& context)
      : WriteOp(target, source, dim, context), length_(sizes[dim]) {
    sizes[dim] += source.sizes[dim];
    plan_copy(source, context);
  }

  void run(const Operands& operands, const Team& team) const override {
    copy_->run(operands[source_], operands.output + length_ * slice_bytes_, team);
  }

 private:
  Index length_;
};

// torch's index_copy_.
class PutOp final : public WriteOp {
 public:
  PutOp(const Tensor& target, const Tensor& source, Index dim, const Tensor& index, const Context& context)
      : WriteOp(target, source, dim, context), index_(index.slot), count_(source.sizes[dim]), length_(sizes[dim]) {
    check_type("index", index, DType::kInt64);
    check_shape("index", index, Dims{count_});
    index_stride_ = index.strides[0];
    source_slice_bytes_ = source.strides[dim] * stored_size_of(type);
    Dims slice = source.sizes;
    slice[dim] = 1;
    plan_copy({true, nullptr, type, slice, source.strides}, context);
  }

  void run(const Operands& operands, const Team& team) const override {
    for (Index i = 0; i < count_; ++i) {
      const Index place = reinterpret_cast<const int64_t*>(operands[index_])[i * index_stride_];
      if (place < 0 || place >= length_) return operands.refusal->report_index(place, length_);
      copy_->run(operands[source_] + i * source_slice_bytes_, operands.output + place * slice_bytes_, team);
    }
  }

 private:
  Slot index_;
  Index count_, length_, index_stride_, source_slice_bytes_;
};

std::unique_ptr<Op> make_append(Arguments& arguments, const Context& context) {
  const Tensor target = arguments.tensor(), source = arguments.tensor();
  return std::make_unique<AppendOp>(target, source, arguments.integer(), context);
}

std::unique_ptr<Op> make_put(Arguments& arguments, const Context& context) {
  const Tensor target = arguments.tensor();
  const Index dim = arguments.integer();
  const Tensor index = arguments.tensor(), source = arguments.tensor();
  return std::make_unique<PutOp>(target, source, dim, index, context);
}

const Operator kWrites[] = {
    {"append(Tensor target, Tensor source, int dim) -> Tensor", make_append},
    {"put(Tensor target, int dim, Tensor index, Tensor source) -> Tensor", make_put},
};

}  // namespace

const Operator* find_write(std::string_view name) {
  const auto found = std::ranges::find(kWrites, name, &Operator::name);
  return found == std::end(kWrites) ? nullptr : found;
}

bool is_write(const Node& node) {
  return std::ranges::any_of(kWrites, [&](const Operator& write) { return node.op == &write; });
}

}  // namespace armops
