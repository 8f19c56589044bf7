// The 8-bit kernels of instruction sets that multiply only pairs of 16-bit values.
#pragma once

#include "kernels/int8/products.h"

namespace armops {
namespace {

// Splits the bytes of each word into two pairs, in registers.
struct SplitProduct : QuadProduct {
  struct Operand {
    I32 even, odd;
  };
  ARMOPS_INLINE static Operand operand(I32 words) { return {I32(I16(words) << 8 >> 8), I32(I16(words) >> 8)}; }
  ARMOPS_INLINE static I32 add(I32 sum, const Operand& inputs, const Operand& weights) {
    return dot_pairs(dot_pairs(sum, inputs.even, weights.even), inputs.odd, weights.odd);
  }
};

// For operands that were widened beforehand, so that a word holds two values.
struct PairProduct : QuadProduct {
  ARMOPS_INLINE static I32 add(I32 sum, I32 inputs, I32 weights) { return dot_pairs(sum, inputs, weights); }
};

inline void widen_rows(const Int8Product& shared, void* arranged) {
  using Narrow = int8_t __attribute__((vector_size(8)));
  using Wide = int16_t __attribute__((vector_size(16)));
  const Int8Product source = shared;
  int16_t* to = static_cast<int16_t*>(arranged);
  for (Index row = 0; row < source.rows; ++row) {
    for (Index segment = 0; segment < source.segments; ++segment) {
      const int8_t* from =
          static_cast<const int8_t*>(source.a[segment * source.pointer_stride + row]) + source.a_offset;
      for (Index i = 0; i < source.depth; i += 8, to += 8)
        store(to, __builtin_convertvector(load<Narrow>(from + i), Wide));
    }
  }
}

inline void widen_panels(const void* panels, Index bytes, void* arranged) {
  const auto low_pair = [](I32 x) { return (x << 24 >> 24 & 0xffff) | x << 16 >> 24 << 16; };
  const I32* from = static_cast<const I32*>(panels);
  I32* to = static_cast<I32*>(arranged);
  for (; bytes > 0; bytes -= 4 * kPanel, from += kPanelVectors, to += 2 * kPanelVectors) {
    ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      const I32 quads = load<I32>(from + v);
      store(to + v, low_pair(quads));
      store(to + kPanelVectors + v, low_pair(quads >> 16));
    }
  }
}

template <bool InRegisters>
constexpr Int8Packing kWidening{BroadcastGemm<PairProduct, 6>::tiles<InRegisters>(), 2, 4, 7, widen_rows, widen_panels};

template <bool InRegisters = true>
constexpr Int8Kernels widening_int8_kernels(const char* isa, double macs_per_cycle) {
  return int8_kernels<SplitProduct, InRegisters>(isa, macs_per_cycle, BroadcastGemm<SplitProduct, 3>::tiles<false>(),
                                                 &kWidening<InRegisters>);
}

}  // namespace
}  // namespace armops
