// Builds an instruction set's 8-bit kernels from its product.
#pragma once

#include "kernels/gemm/tile.h"
#include "kernels/int8/depthwise.h"
#include "kernels/int8/depthwise_3x3.h"

namespace armops {
namespace {

// An 8-bit product is one of gemm/tile.h's with add_quads(sum, inputs, weights), on inputs of kInputType.
struct SignedProduct {
  using Vector = I32;
  static constexpr DType kInputType = DType::kInt8;
  ARMOPS_INLINE static I32 add_quads(I32 sum, I32 inputs, I32 weights) { return dot_quads(sum, inputs, weights); }
};

template <class Product>
constexpr GemmKernel int8_gemm(const char* isa, double macs_per_cycle, decltype(GemmKernel::multiply) multiply) {
  return {.isa = isa,
          .operands = Product::kInputType,
          .sums = DType::kInt32,
          .lanes = kLanes,
          .tile_columns = kTileVectors * kLanes,
          .macs_per_cycle = macs_per_cycle,
          .max_depth = INT32_MAX,  // The sums are exact.
          .multiply = multiply};
}

template <class Product>
constexpr Int8Kernels int8_table(const GemmKernel& product) {
  return {.gemm = product,
          .gather = gather,
          .pack = pack_int8,
          .subtract_row_sums = subtract_row_sums<Product>,
          .depthwise = Int8Depthwise<Product>::run,
          .depthwise_3x3 = int8_depthwise_3x3<Product>,
          .requantize = requantize};
}

template <class Product>
constexpr Int8Kernels widening_int8_table(const char* isa, double macs_per_cycle) {
  GemmKernel product = int8_gemm<Product>(isa, macs_per_cycle, gemm<Product>);
  product.expansion = 2;
  product.pack_rows = widen_rows;
  product.pack_panels = widen_panels;
  return int8_table<Product>(product);
}

template <class V = I32>
struct PairProduct : SignedProduct {
  ARMOPS_INLINE static V add_product(V a, V b, V sum) { return dot_pairs(sum, a, b); }
};

}  // namespace
}  // namespace armops
