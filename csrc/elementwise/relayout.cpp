#include "elementwise/relayout.h"

#include <algorithm>

namespace armops {

void relayout(const Kernels& kernels, const Tensor& tensor, Integers strides, std::byte* copy) {
  Index order[kMaxRank], count = 0, rows = 1;
  for (Index dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.sizes[dim] == 1) continue;
    Index* place = std::find_if(order, order + count, [&](Index other) { return strides[other] < strides[dim]; });
    std::move_backward(place, order + count, order + count + 1);
    *place = dim;
    ++count;
  }
  Walk walk;
  for (Index i = 0; i < count - 1; ++i) {
    walk.add(tensor.sizes[order[i]], tensor.strides[order[i]]);
    rows *= tensor.sizes[order[i]];
  }
  const Index columns = count ? tensor.sizes[order[count - 1]] : 1, step = count ? tensor.strides[order[count - 1]] : 1;
  walk.for_each_run({0, rows}, [&](Range run, Index first) {
    const Matrix from{tensor.data + first * size_of(tensor.type), tensor.type, walk.inner_stride(), step};
    kernels.movement->copy(from, offset({copy, tensor.type, columns, 1}, run.begin, 0), length(run), columns);
  });
}

}  // namespace armops
