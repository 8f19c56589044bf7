// Floating-point weights: panels of float32, of their own 16-bit type, or of bfloat16 in fours.
#pragma once

#include "ops/product/mixed.h"
#include "ops/product/product.h"

namespace armops {

Abilities float_abilities(const GemmKernel& kernel, const ProductRequest& request);

class FloatProduct : public Product {
 public:
  FloatProduct(const Kernels& kernels, const ProductRequest& request, const Abilities& abilities);

  const char* suffix() const override { return arithmetic_suffix(kernel(), weights().layout.packing); }
  const char* isa(const Split& split, Index threads) const override;
  Index max_rows(Index usual) const override;
  DType bias_type() const override { return gemm_.bias_type(); }
  Index scratch_bytes(Index rows) const override { return gemm_.scratch_bytes(rows); }
  void multiply(ProductBlock block, const Epilogue& epilogue, std::byte* scratch) const override;

 protected:
  const MixedGemm gemm_;
};

}  // namespace armops
