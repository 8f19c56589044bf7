// The product that a recurrence repeats at every step: a few float32 rows by one direction's prepared matrix.
#pragma once

#include "core/scratch.h"
#include "ops/product/mixed.h"
#include "ops/product/multiply_int8.h"

namespace armops {

// A stack of matrices from arm::_prepare_gemm, one for each direction.
struct StepWeights {
  Slot slot = kNoSlot;
  DType type = {};  // Before they were prepared.
  Index depth = 0;  // Without the padding that the layout may add.
  PanelLayout layout = {};
  Channels scales;  // Of 8-bit weights, for each output of each direction.
  bool fast_math = false;

  const GemmKernel& kernel(const Kernels& kernels) const;
  // Estimated, on one thread.
  double cycles(const Kernels& kernels, Index rows) const;
};

class StepProduct {
 public:
  // It takes its tables, and its part of a sequence's working memory, from those.
  StepProduct(const Context& context, const StepWeights& weights, Index max_rows, Offsets& tables, Offsets& working);

  Index thread_bytes() const { return thread_bytes_; }
  void fill_tables(const Operands& operands) const;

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
  GemmArgs staged_rows(const Call& call, std::byte* working) const;
  void multiply_floats(const GemmArgs& block) const;
  void multiply_bytes(const Operands& operands, const GemmArgs& block, Index first_channel, std::byte* working,
                      std::byte* scratch) const;

  const Kernels& kernels_;
  const StepWeights weights_;
  const GemmKernel& kernel_;
  DType row_type_;
  std::optional<MixedProduct> mixed_;  // For 16-bit panels.
  Index block_columns_, block_depth_, thread_bytes_ = 0;
  Index pointers_, staged_, row_scales_;                        // In the working memory.
  Index int8_sums_, offsets_, scales_, packed_, packed_bytes_;  // In the tables.
};

}  // namespace armops
