// Tensors that stand for larger ones, by repeating along the dimensions that they lack or have only one of.
#pragma once

#include "core/tensor.h"

namespace armops {

// The sizes that all of the tensors broadcast to.
inline Dims broadcast_sizes(const char* name, std::span<const Tensor> tensors) {
  Dims sizes;
  for (const Tensor& tensor : tensors) {
    while (sizes.size() < tensor.rank()) sizes.push_back(1);
  }
  for (const Tensor& tensor : tensors) {
    const Dims before = sizes;
    for (Index dim = 0; dim < tensor.rank(); ++dim) {
      Index& size = sizes[sizes.size() - tensor.rank() + dim];
      if (size == 1) size = tensor.sizes[dim];
      require(tensor.sizes[dim] == 1 || tensor.sizes[dim] == size, name, " has shape ", tensor.sizes,
              "; it must broadcast with ", Integers(before));
    }
  }
  checked_product("the output", sizes);
  return sizes;
}

// For each of `rank` dimensions, zero where the tensor is broadcast.
inline Dims broadcast_strides(const Tensor& tensor, Index rank) {
  Dims strides;
  for (Index dim = tensor.rank() - rank; dim < tensor.rank(); ++dim)
    strides.push_back(dim < 0 || tensor.sizes[dim] == 1 ? 0 : tensor.strides[dim]);
  return strides;
}

}  // namespace armops
