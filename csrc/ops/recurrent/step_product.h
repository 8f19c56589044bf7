// The product that a recurrence repeats at every step: a few float32 rows by one direction's prepared matrix.
#pragma once

#include "core/scratch.h"
#include "ops/product/mixed.h"
#include "ops/product/product.h"

namespace armops {

// A stack of matrices from arm::_prepare_gemm, one for each direction.
struct StepWeights : Weights {
  Slot slot = kNoSlot;

  const GemmKernel& kernel(const Kernels& kernels) const;
  // Estimated, on one thread.
  double cycles(const Kernels& kernels, Index rows) const;
};

class StepProduct {
 public:
  // It takes its precomputed data, and its part of a sequence's working memory, from those.
  StepProduct(const Context& context, const StepWeights& weights, Index max_rows, Offsets& precomputed,
              Offsets& working);

  const char* suffix() const { return product_->suffix(); }
  Index thread_bytes() const { return thread_bytes_; }
  void precompute(const Operands& operands) const;

  struct Call {
    Index direction;
    const float* input;  // Its rows, and the output's, have no gaps.
    float* output;
    Index rows;
    // Steps take the columns forwards and backwards in turn, so each starts on weights that are still in cache.
    bool backwards;
  };
  void run(const Operands& operands, const Call& call, std::byte* working, const Team& team) const;

 private:
  void multiply_floats(const GemmArgs& block) const;

  const StepWeights weights_;
  const std::unique_ptr<Product> product_;
  Index block_columns_, block_depth_, thread_bytes_;
  Index pointers_, staged_;  // In the working memory.
  Index precomputed_, precomputed_bytes_;
};

}  // namespace armops
