// Boxes that make many small slices of an output, each from a few runs. Box by box, they would write it with gaps,
// which no CPU prefetches. So each slice's runs are listed, and written in order.
#pragma once

#include "ops/copy/kernels.h"
#include "ops/op.h"

namespace armops {

class Segments {
 public:
  // As for Boxes.
  void add(const Tensor& from, Index from_offset, Integers to_strides, Index to_offset);

  // Whether every box so far can be written in this way, and they are more than plain matrices side by side.
  bool serves() const { return serves_ && list_.size() > boxes_; }
  Index slices() const { return slices_; }
  void run(const StreamKernels& kernels, const Operands& operands, const std::byte* constant, Range slices) const;

 private:
  // In elements. The steps are from one slice to the next.
  struct Segment {
    Slot slot;
    Index from, from_step, from_stride, to, to_step, count;
  };

  bool list(const Tensor& from, Index from_offset, Integers to_strides, Index to_offset);

  std::vector<Segment> list_;
  Index slices_ = 0, element_size_ = 0;
  size_t boxes_ = 0;
  bool serves_ = true;
};

}  // namespace armops
