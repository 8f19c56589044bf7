// Where attention finds the rows of its tensors.
#pragma once

#include "ops/op.h"

namespace armops {

// A tensor seen as [batch, heads, rows, columns], with strides of zero where it is broadcast.
struct Heads {
  Walk batches;
  Index head_stride = 0, row_stride = 0, column_stride = 0;
  Index sharers = 1;  // How many of the output's heads use each of its own.

  Heads() = default;
  Heads(Integers sizes, Integers strides, Integers output) {
    const Index rank = Index(output.size()), missing = rank - Index(sizes.size());
    const auto size = [&](Index dim) { return dim < missing ? 1 : sizes[dim - missing]; };
    const auto stride = [&](Index dim) { return size(dim) == 1 ? 0 : strides[dim - missing]; };
    for (Index dim = 0; dim < rank - 3; ++dim) batches.add(output[dim], stride(dim));
    head_stride = stride(rank - 3);
    row_stride = stride(rank - 2);
    column_stride = size(rank - 1) == 1 ? 0 : stride(rank - 1);
    sharers = head_stride ? output[rank - 3] / size(rank - 3) : output[rank - 3];
  }

  Index offset(Index batch, Index head) const { return batches.offset(batch) + head / sharers * head_stride; }
};

}  // namespace armops
