// A tensor that an op wants in another layout or type than it has, and copies whole through its shared scratch.
#pragma once

#include <memory>

#include "ops/copy/strided_copy.h"

namespace armops {

class StagedInput {
 public:
  StagedInput() = default;
  // With `copies`, takes room and threads from `needs`. `strides` are dense.
  StagedInput(const Context& context, const Tensor& tensor, bool copies, DType type, Integers strides, Needs& needs)
      : slot_(tensor.slot) {
    if (!copies || !tensor.defined) return;
    copy_ = std::make_unique<StridedCopy>(context, tensor, type, strides);
    offset_ = round_up(needs.shared_bytes, kCacheLine);
    needs.shared_bytes = offset_ + element_count(tensor.sizes) * stored_size_of(type);
    needs.threads = greater(needs.threads, copy_->threads());
  }

  std::byte* fetch(const Operands& operands, const Team& team) const {
    if (!copy_) return operands[slot_];
    copy_->run(operands[slot_], operands.shared + offset_, team);
    return operands.shared + offset_;
  }

 private:
  Slot slot_ = kNoSlot;
  std::unique_ptr<const StridedCopy> copy_;
  Index offset_ = 0;
};

class StagedOutput {
 public:
  StagedOutput() = default;
  // With `copies`, the op writes that type with those dense strides, and then calls deliver.
  StagedOutput(const Context& context, Op& op, bool copies, DType type, Integers strides) {
    if (!copies) return;
    copy_ = std::make_unique<StridedCopy>(context, Tensor{true, nullptr, type, op.sizes, strides}, op.type, op.strides);
    offset_ = round_up(op.needs.shared_bytes, kCacheLine);
    op.needs.shared_bytes = offset_ + element_count(op.sizes) * stored_size_of(type);
    op.needs.threads = greater(op.needs.threads, copy_->threads());
  }

  std::byte* place(const Operands& operands) const { return copy_ ? operands.shared + offset_ : operands.output; }
  void deliver(const Operands& operands, const Team& team) const {
    if (copy_) copy_->run(place(operands), operands.output, team);
  }

 private:
  std::unique_ptr<const StridedCopy> copy_;
  Index offset_ = 0;
};

}  // namespace armops
