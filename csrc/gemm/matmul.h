// Matrix products with any strides, batches and multis.
#pragma once

#include "core/team.h"
#include "gemm/multiply_int8.h"

namespace armops {

// A tensor seen as the output's rows, over all multis, by columns.
struct RowOperand {
  bool defined = false;
  std::byte* data = nullptr;
  DType type = {};
  Walk rows;
  Index column_stride = 0;

  Matrix at(Index row_offset, Index column) const {
    return {data + (row_offset + column * column_stride) * size_of(type), type, rows.inner_stride(), column_stride};
  }
};

// output = activation(alpha * a @ b + beta * c + residual), for each multi. Batches that share a b count as rows.
struct Matmul {
  Index multis = 1, rows = 1, columns = 1, depth = 0;
  RowOperand a, c, residual;
  // With `packed`, b.data is the panels of `layout` and b_matrices gives a group. Otherwise it gives an offset from b.
  bool packed = false;
  Matrix b = {};
  Walk b_matrices;
  PanelLayout layout = {};
  float alpha = 1, beta = 1;
  Activation activation = {};
  // Defined for a float32 a and an 8-bit b: each row is then quantised to its largest magnitude.
  Tensor column_scales;
};

// An 8-bit b must be packed.
class MatmulPlan {
 public:
  MatmulPlan(const Kernels& kernels, const Matmul& matmul, Index threads);

  const char* algorithm() const;
  const char* isa() const;
  Index scratch_bytes() const { return shared_bytes_ + threads_ * thread_bytes_; }
  const Split& split() const { return split_; }
  void run(std::byte* output, Launch launch) const;

 private:
  enum class Path { kPacked, kPackedInBlocks, kNative, kVectorTimesMatrix, kMatrixTimesVector, kInt8 };
  class Task;

  Path choose_path() const;

  const Kernels& kernels_;
  const Matmul& matmul_;
  bool stages_a_;
  Path path_;
  bool c_is_bias_;
  Index threads_, column_block_, depth_block_;
  Split split_;
  Index table_, staged_a_, staged_b_, sums_, addends_, row_scales_, int8_, thread_bytes_;
  Index bias_, offsets_, scales_, shared_bytes_;
};

}  // namespace armops
