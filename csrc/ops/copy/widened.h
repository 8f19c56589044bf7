// For kernels that compute in float32, on blocks that may be stored in 16 bits.
#pragma once

#include "kernels/kernels.h"

namespace armops {

// Where such a kernel writes the block: in place if that is float32, and otherwise in `buffer`, as dense rows.
inline Matrix float32_place(const Matrix& block, Index columns, void* buffer) {
  return block.type == DType::kFloat32 ? block : Matrix{static_cast<std::byte*>(buffer), DType::kFloat32, columns, 1};
}

// The same place, with the block's values in it.
inline Matrix as_float32(const Movement& movement, const Matrix& block, Index rows, Index columns, void* buffer) {
  const Matrix place = float32_place(block, columns, buffer);
  if (block.type != DType::kFloat32) movement.copy(block, place, rows, columns);
  return place;
}

// Brings such a kernel's results to the block, unless it wrote them there.
inline void round_rows(const Kernels& kernels, const Matrix& place, const Matrix& block, Index rows, Index columns) {
  if (block.type == DType::kFloat32) return;
  const bool has_instruction = block.type == DType::kBFloat16 && kernels.bfloat16;
  (has_instruction ? kernels.bfloat16->round : kernels.movement->copy)(place, block, rows, columns);
}

}  // namespace armops
