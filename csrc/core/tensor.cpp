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
  return {sizes[1] * sizes[3] * sizes[2], 1, sizes[1] * sizes[3], sizes[1]};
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
  for (const int dim : {1, 3, 2, 0}) {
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
