// Matrix products with any strides, batches and groups.
#pragma once

#include "ops/product/product.h"

namespace armops {

// A tensor seen as the output's rows, over all groups, by columns.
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

// output = activation(alpha * a @ b + beta * c + residual), for each group. Batches that share a b count as rows.
struct Matmul {
  Index groups = 1, rows = 1, columns = 1, depth = 0;
  RowOperand a, c, residual;
  // The output's columns are adjacent, and each group's rows are evenly spaced.
  DType output_type = {};
  Walk output_groups;
  Index output_stride = 0;
  bool c_is_known = false;  // When planning, so that it can become a bias.
  // If b is in panels, b_matrices gives a group of their layout. Otherwise it gives an offset from b.
  Weights b;
  bool is_in_panels = false;
  Walk b_matrices;
  float alpha = 1, beta = 1;
  Activation activation = {};
};

// Divides the work, and adds what the product cannot.
class MatmulPlan {
 public:
  MatmulPlan(const Context& context, const Matmul& matmul);

  const GemmKernel& kernel() const { return product_->kernel(); }
  const Needs& needs() const { return needs_; }
  Summary summary() const;
  // `b` is its first element or panel.
  void precompute(const Operands& operands, const std::byte* b) const;
  void run(const Operands& operands, const std::byte* b, const Team& team) const;

  // For a caller that divides the work itself: at most most_rows() rows of the one group, times any matrix of b.
  void run_block(const Operands& operands, const std::byte* b, Index matrix, Range rows, Range columns,
                 std::byte* scratch) const;
  Index most_rows() const { return ceil_div(matmul_.rows, split_.row_parts); }

 private:
  class Task;

  void choose_product(bool is_kept);
  void lay_out_memory(bool is_kept);
  bool has_addends() const { return (matmul_.c.defined && !c_is_bias_) || matmul_.residual.defined; }

  const Kernels& kernels_;
  const Matmul& matmul_;
  std::unique_ptr<Product> product_;
  bool c_is_bias_;
  bool fuses_epilogue_;  // The product takes all of it.
  DType sums_type_;      // What the product writes.
  Index block_columns_, block_depth_;
  Needs needs_;
  double cycles_;
  Split split_;
  Index pointers_, staged_, sums_, addends_, product_scratch_;  // In a thread's scratch.
  Index product_bytes_, bias_;  // The precomputed data is the product's, and then the bias.
};

}  // namespace armops
