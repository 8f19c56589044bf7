#include "ops/product/product.h"

namespace armops {

Product::Product(const Kernels& kernels, const ProductRequest& request, const Abilities& abilities)
    : kernels_(kernels), request_(request), abilities_(abilities) {}

std::string Product::algorithm(Index rows) const {
  return std::string(rows == 1 ? "gemv packed" : "gemm packed") + suffix();
}

Overheads Product::overheads() const {
  return {.rows = tuning::kPanelReadingRows,
          .units = stages_rows() ? tuning::kRowStagingPanels : tuning::kRowReadingPanels};
}

Index Product::staged_bytes(Index rows) const {
  return stages_rows() ? rows * request_.block_depth * size_of(abilities_.row_type) : 0;
}

void Product::stage(const Matrix& given, Range places, Index depth, const StagedRows& staged) const {
  Matrix rows = given;
  if (stages_rows() && depth > 0) {
    rows = offset({staged.memory, abilities_.row_type, depth, 1}, places.begin, 0);
    kernels_.movement->copy(given, rows, length(places), depth);
  }
  const Index step = rows.row_stride * size_of(rows.type);
  const void** pointers = staged.pointers + places.begin;
  for (Index i = 0; i < length(places); ++i) pointers[i] = rows.data + i * step;
}

}  // namespace armops
