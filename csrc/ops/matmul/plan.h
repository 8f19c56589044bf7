// Matrix products with any strides, batches and multis.
#pragma once

#include "ops/op.h"
#include "ops/product/mixed.h"
#include "ops/product/multiply_int8.h"

namespace armops {

// A tensor seen as the output's rows, over all multis, by columns.
struct RowOperand {
  bool defined = false;
  Slot slot = kNoSlot;
  DType type = {};
  Walk rows;
  Index column_stride = 0;

  Matrix at(const Operands& operands, Index row_offset, Index column) const {
    return {operands[slot] + (row_offset + column * column_stride) * size_of(type), type, rows.inner_stride(),
            column_stride};
  }
};

// output = activation(alpha * a @ b + beta * c + residual), for each multi. Batches that share a b count as rows.
struct Matmul {
  Index multis = 1, rows = 1, columns = 1, depth = 0;
  RowOperand a, c, residual;
  // The output's columns are adjacent, and each multi's rows are evenly spaced.
  DType output_type = {};
  Walk output_multis;
  Index output_stride = 0;
  bool c_is_known = false;  // When planning, so that it can become a bias.
  // With `packed`, b is the panels of `layout` and b_matrices gives a group. Otherwise it gives an offset from b.
  bool packed = false;
  Matrix b = {};
  Walk b_matrices;
  PanelLayout layout = {};
  float alpha = 1, beta = 1;
  Activation activation = {};
  bool fast_math = false;
  // Defined for a float32 a and an 8-bit b: each row is then quantised to its largest magnitude.
  Channels column_scales;
};

// An 8-bit b must be packed.
class MatmulPlan {
 public:
  MatmulPlan(const Context& context, const Matmul& matmul);

  std::string algorithm() const;
  const char* isa() const;
  const GemmKernel& kernel() const { return kernel_; }
  const Needs& needs() const { return needs_; }
  double cycles() const { return cycles_; }
  const Split& split() const { return split_; }
  // `b` is its first element or panel.
  void fill_tables(const Operands& operands, const std::byte* b) const;
  void run(const Operands& operands, std::byte* b, const Team& team) const;

 private:
  enum class Path { kPacked, kPackedInBlocks, kNative, kVectorTimesMatrix, kMatrixTimesVector, kInt8 };
  class Task;

  Path choose_path() const;
  DType bias_type() const { return product_ ? product_->bias_type() : DType::kFloat32; }

  const Kernels& kernels_;
  const Matmul& matmul_;
  const Packing packing_;  // Of b's panels, or of the blocks that it is packed into.
  const GemmKernel& kernel_;
  bool stages_a_;
  Path path_;
  bool c_is_bias_;
  bool in_kernel_;   // The product takes the whole epilogue.
  DType sums_type_;  // What it writes.
  std::optional<MixedProduct> product_;
  Needs needs_;
  double cycles_;
  Index column_block_, depth_block_;
  Split split_;
  Index table_, staged_a_, staged_b_, sums_, addends_, row_scales_, product_scratch_;  // In a thread's scratch.
  Index int8_sums_, bias_, offsets_, scales_, packed_, packed_bytes_;                  // In the tables.
};

}  // namespace armops
