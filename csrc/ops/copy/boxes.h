// Several strided copies that fill one output between them, as the pieces of a concatenation or a padding do.
#pragma once

#include "ops/copy/segments.h"
#include "ops/copy/strided_copy.h"

namespace armops {

class Boxes {
 public:
  // `from` is not empty, and the offsets count elements. One without a slot reads the constant that `run` is given.
  void add(const Context& context, const Tensor& from, Index from_offset, Integers to_strides, Index to_offset);

  bool empty() const { return boxes_.empty(); }
  Index threads(const Context& context) const { return context.useful_threads(cycles_); }
  Summary summary(const char* isa, Index threads) const;
  void run(const Operands& operands, const Team& team, const std::byte* constant = nullptr) const;

 private:
  struct Box {
    Slot slot;
    Index from, to;  // In bytes.
    StridedCopy copy;
  };

  Index parts(Index threads) const;

  std::vector<Box> boxes_;
  Segments segments_;
  const StreamKernels* kernels_ = nullptr;
  Index bytes_ = 0;
  double cycles_ = 0;
};

}  // namespace armops
