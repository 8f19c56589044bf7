// Builds the tables of table.h from the kernels, for the instruction set whose vector header came first.
#pragma once

#include "kernels/activations.h"
#include "kernels/copy.h"
#include "kernels/depthwise.h"
#include "kernels/depthwise_3x3.h"
#include "kernels/dots.h"
#include "kernels/gemm.h"
#include "kernels/int8_depthwise.h"
#include "kernels/int8_depthwise_3x3.h"
#include "kernels/pool.h"
#include "kernels/winograd.h"
#include "kernels/winograd_weights.h"

namespace armops {
namespace {

template <class V>
void float_gemm(const GemmArgs& args) {
  if constexpr (std::is_same_v<V, F32>) {
    if (args.b_row_stride != kPanel) return gemm<FloatProduct<V>, false>(args);
  }
  gemm<FloatProduct<V>>(args);
}

template <class V>
constexpr Arithmetic arithmetic_table(const char* isa, double macs_per_cycle) {
  constexpr DType kType = std::is_same_v<V, F32> ? DType::kFloat32 : DType::kFloat16;
  return [=]<int... Tile>(std::integer_sequence<int, Tile...>) {
    return Arithmetic{.isa = isa,
                      .type = kType,
                      .lanes = kLanesOf<V>,
                      .macs_per_cycle = macs_per_cycle,
                      .gemm = float_gemm<V>,
                      .depthwise = Depthwise<V>::run,
                      .depthwise_3x3 = depthwise_3x3<V>,
                      .depthwise_3x3_rows = kDepthwise3x3Rows,
                      .depthwise_3x3_columns = kDepthwise3x3Columns,
                      .winograd = {winograd_kernels<V, Tile>()...}};
  }(std::make_integer_sequence<int, kWinogradTileCount>{});
}

constexpr Movement movement_table() {
  return {copy, repeat, finish, dots, winograd_weights, max_pool, sum_pool, rescale, largest_magnitude};
}

// An 8-bit product is one of gemm.h's with add_quads(sum, inputs, weights), on inputs of kInputType.
struct SignedProduct {
  using Vector = I32;
  static constexpr DType kInputType = DType::kInt8;
  ARMOPS_INLINE static I32 add_quads(I32 sum, I32 inputs, I32 weights) { return dot_quads(sum, inputs, weights); }
};

// How a GEMM kernel wants its operands.
struct Int8Gemm {
  decltype(Int8Kernels::gemm) multiply;
  Index expansion = 1;
  decltype(Int8Kernels::arrange_rows) arrange_rows = nullptr;
  decltype(Int8Kernels::arrange_panels) arrange_panels = nullptr;
};

template <class Product>
constexpr Int8Kernels int8_table(const char* isa, double macs_per_cycle, Int8Gemm product) {
  return {.isa = isa,
          .input_type = Product::kInputType,
          .macs_per_cycle = macs_per_cycle,
          .gemm = product.multiply,
          .expansion = product.expansion,
          .arrange_rows = product.arrange_rows,
          .arrange_panels = product.arrange_panels,
          .gather = gather,
          .pack = pack_int8,
          .subtract_row_sums = subtract_row_sums<Product>,
          .depthwise = Int8Depthwise<Product>::run,
          .depthwise_3x3 = int8_depthwise_3x3<Product>,
          .requantize = requantize};
}

template <class Product>
constexpr Int8Kernels widening_int8_table(const char* isa, double macs_per_cycle) {
  return int8_table<Product>(isa, macs_per_cycle, {gemm<Product>, 2, widen_rows, widen_panels});
}

template <class V = I32>
struct PairProduct : SignedProduct {
  ARMOPS_INLINE static V add_product(V a, V b, V sum) { return dot_pairs(sum, a, b); }
};

}  // namespace
}  // namespace armops
