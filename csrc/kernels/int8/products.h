// Builds an instruction set's 8-bit kernels from its products.
#pragma once

#include "kernels/int8/depthwise.h"
#include "kernels/int8/depthwise_sliding.h"
#include "kernels/int8/gate.h"
#include "kernels/int8/gemm.h"

namespace armops {
namespace {

// A product's add(sum, inputs, weights) adds to each lane the products of its words. `operand` makes either from a
// vector of words, and `start` and `total` convert a vector of sums. The inputs are of kInputType.
struct QuadProduct {
  using Operand = I32;
  using Sum = I32;
  static constexpr DType kInputType = DType::kInt8;
  ARMOPS_INLINE static I32 operand(I32 words) { return words; }
  ARMOPS_INLINE static I32 start(I32 sums) { return sums; }
  ARMOPS_INLINE static I32 total(I32 sums) { return sums; }
  ARMOPS_INLINE static I32 add(I32 sum, I32 inputs, I32 weights) { return dot_quads(sum, inputs, weights); }
};

// `Product` is the depthwise kernels'. Without `Slides` they are only the general one.
template <class Product, bool Slides = true>
constexpr Int8Kernels int8_kernels(const char* isa, double macs_per_cycle, const Int8Tiles& in_place,
                                   const Int8Packing* packing = nullptr) {
  Int8Kernels kernels{};
  kernels.gemm.isa = isa;
  kernels.gemm.operands = Product::kInputType;
  kernels.gemm.sums = DType::kInt32;
  kernels.gemm.lanes = kLanes;
  kernels.gemm.macs_per_cycle = macs_per_cycle;
  kernels.in_place = in_place;
  kernels.packing = packing;
  kernels.gather = gather;
  kernels.pack = pack_int8;
  kernels.subtract_row_sums = subtract_row_sums<Product>;
  kernels.depthwise = Int8Depthwise<Product>::run;
  if constexpr (Slides) kernels.slide = slide<Product>;
  kernels.min_sliding_channels = kMinSlidingChannels;
  kernels.requantize = requantize;
  kernels.gate = gate;
  return kernels;
}

}  // namespace
}  // namespace armops
