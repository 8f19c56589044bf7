// A floating-point product whose weights, rows, output and addend may each be float32 or 16-bit.
#pragma once

#include "ops/product/multiply.h"

namespace armops {

// The fastest on this CPU, for weights that serve that many rows a call. float16 arithmetic needs `fast_math`.
Packing choose_packing(const Kernels& kernels, DType weights, bool fast_math, Index rows);
// The kernel for weights that lie so. The float32 one takes any.
const GemmKernel& float_kernel(const Kernels& kernels, DType weights, Packing packing, bool fast_math);
// The type in which that kernel needs rows that are given in another.
DType row_type(const GemmKernel& kernel, DType given);

// For an op that reads `rows` and `residual` as the kernel does, and any of `others` in either type.
Storage storage_for(const GemmKernel& kernel, Slot rows, Slot residual, uint64_t others = 0);

inline std::optional<DType> reduced_arithmetic(const GemmKernel& kernel) {
  return is_16bit_float(kernel.operands) ? std::optional(kernel.operands) : std::nullopt;
}
// For the name of an algorithm.
const char* arithmetic_suffix(const GemmKernel& kernel, Packing packing);

class MixedGemm {
 public:
  // `rows` is a row_type.
  MixedGemm(const Kernels& kernels, const GemmKernel& kernel, const PanelLayout& weights, DType rows, DType output,
            std::optional<DType> addend);

  DType bias_type() const { return stages_sums_ ? DType::kFloat32 : kernel_.sums; }
  // No more than `limit`, and fewer if they must be copied.
  Index max_rows(Index limit, bool caller_copies = false) const;
  Index scratch_bytes(Index rows) const { return Buffers(*this, rows).total; }

  // As `multiply`, but the strides count each operand's own elements.
  void run(const GemmArgs& whole, const Epilogue& epilogue, Index first_channel, std::byte* scratch) const;

 private:
  struct Buffers {
    Index pointers, pairs, widened, halves, sums, total;
    Buffers(const MixedGemm& product, Index rows);
  };

  bool is_half() const { return kernel_.operands == DType::kFloat16; }
  bool pairs_rows() const { return kernel_.operands == DType::kBFloat16; }
  bool widens() const { return kernel_.operands != weights_.type; }

  GemmArgs paired(const GemmArgs& whole, const void** pointers, std::byte* pairs) const;
  void take(const GemmArgs& args, const Epilogue& epilogue, Index first_channel, std::byte* widened) const;
  void sum_halves(const GemmArgs& args, const Matrix& sums, std::byte* halves) const;

  const Kernels& kernels_;
  const GemmKernel& kernel_;
  PanelLayout weights_;
  DType rows_, output_, addend_;
  bool stages_sums_;  // The kernel cannot finish them in the output itself.
};

}  // namespace armops
