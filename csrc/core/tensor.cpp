#include "core/tensor.h"

namespace armops {

Dims contiguous_strides(Integers sizes) {
  Dims strides(sizes);
  for (Index i = strides.size() - 1, stride = 1; i >= 0; --i) {
    strides[i] = stride;
    stride *= greater(sizes[i], 1);
  }
  return strides;
}

Dims channels_last_strides(Integers sizes) {
  Dims strides(sizes);
  strides[1] = 1;
  Index stride = sizes[1];
  for (Index dim = strides.size() - 1; dim > 1; stride *= sizes[dim--]) strides[dim] = stride;
  strides[0] = stride;
  return strides;
}

Dims strides_in_order(Integers sizes, Integers order) {
  Dims strides(sizes);
  for (Index i = strides.size() - 1, stride = 1; i >= 0; --i) {
    strides[order[i]] = stride;
    stride *= greater(sizes[order[i]], 1);
  }
  return strides;
}

Dims memory_order(Integers sizes, Integers strides) {
  // Of two dimensions with one stride, the outer is the longer.
  const auto is_outside = [&](Index a, Index b) {
    return strides[a] != strides[b] ? strides[a] > strides[b] : sizes[a] > 1 && sizes[b] <= 1;
  };
  Dims order;
  for (Index dim = 0; dim < Index(sizes.size()); ++dim) {
    order.push_back(dim);
    for (Index i = dim; i > 0 && is_outside(order[i], order[i - 1]); --i) std::swap(order[i], order[i - 1]);
  }
  return order;
}

Index element_count(Integers sizes) {
  Index count = 1;
  for (const Index size : sizes) count *= size;
  return count;
}

bool has_strides(Integers sizes, Integers strides, Integers wanted) {
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] != 1 && strides[i] != wanted[i]) return false;
  }
  return true;
}

bool suggests_channels_last(Integers sizes, Integers strides) {
  if (strides[1] == 0) return false;
  Index spanned = 0;
  const Index rank = Index(sizes.size());
  for (Index i = 0; i < rank; ++i) {
    const Index dim = i == 0 ? 1 : i == rank - 1 ? 0 : rank - i;
    if (sizes[dim] == 0 || strides[dim] < spanned) return false;
    // A one-element image is ambiguous, and torch then says contiguous.
    if (dim == 0) return spanned != strides[1];
    spanned = strides[dim] * sizes[dim];
  }
  return false;
}

void Walk::add(Index size, Index stride) {
  if (size <= 1) return;
  const Index last = sizes_.size() - 1;
  if (last >= 0 && strides_[last] == size * stride) {
    sizes_[last] *= size;
    strides_[last] = stride;
  } else {
    sizes_.push_back(size);
    strides_.push_back(stride);
  }
}

Index Walk::offset(Index index) const {
  Index elements = 0;
  for (Index i = sizes_.size() - 1; i > 0; index /= sizes_[i--]) elements += index % sizes_[i] * strides_[i];
  return sizes_.size() ? elements + index * strides_[0] : 0;
}

}  // namespace armops
