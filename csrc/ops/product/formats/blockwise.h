// Floating-point weights in blocks of 8 or 4 bits. Their products quantise each row in blocks too.
#pragma once

#include "ops/product/product.h"

namespace armops {

inline bool is_blockwise(Packing packing) {
  return packing == Packing::kBlocksOf8Bits || packing == Packing::kBlocksOf4Bits;
}

// Checks a tensor from arm::_prepare_gemm. An empty one has no data even in a real call, which `has_data` tells from a
// fake one.
Weights blockwise_weights(const Tensor& prepared, DType type, Index matrices, Index outputs, Index depth,
                          bool has_data);

// Writes the weights of one output, which counts from the first of `panels`, to a row of any floating-point type.
void dequantize_output(const Kernels& kernels, const std::byte* panels, const PanelLayout& layout, Index output,
                       const Matrix& row, Index depth);

}  // namespace armops
