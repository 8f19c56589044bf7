#pragma once

#include "core/tensor.h"
#include "kernels/table.h"

namespace armops {

// Copies a tensor that is not empty to where `strides`, which are dense, put its elements.
void relayout(const Kernels& kernels, const Tensor& tensor, Integers strides, std::byte* copy);

}  // namespace armops
