// The 8-bit tile for SDOT, which takes each word of a from a lane.
#pragma once

#include "kernels/int8/gemm.h"

namespace armops {
namespace {

template <int Rows, int Vectors>
struct LaneTile {
  static constexpr int kRows = Rows, kVectors = Vectors;
  I32 sums[Rows][Vectors];

  ARMOPS_INLINE void start(const int32_t* offsets) {
    // Each row loads its own, since copying a register would take a multiply's turn.
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = load<I32>(offsets + v * kLanes);
      asm volatile("" : "+r"(offsets));
    }
  }

  template <int Depth>
  ARMOPS_INLINE void add(const std::byte* const (&a)[Rows], Index k, const std::byte*& b, Index panel_bytes) {
    I32 values[Rows];
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
      if constexpr (Depth == 16) values[r] = load<I32>(a[r] + k);
      if constexpr (Depth == 8) values[r] = vcombine_s32(load<int32x2_t>(a[r] + k), int32x2_t{});
      // GCC 12 would clear or fill the other lanes with further instructions.
      if constexpr (Depth == 4)
        asm("ldr %s0, %1" : "=w"(values[r]) : "m"(*reinterpret_cast<const Unaligned<int32_t>*>(a[r] + k)));
    }
    unroll<Depth / 4>([&](auto word) ARMOPS_LAMBDA {
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
        const I32 weights = load<I32>(b + word * kWordBytes + v / 4 * panel_bytes + v % 4 * sizeof(I32));
        ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = add_lane<word>(sums[r][v], weights, values[r]);
      }
    });
    advance(b, Depth * kPanel);
  }

  ARMOPS_INLINE I32 sum(int r, int v) const { return sums[r][v]; }

  // With the intrinsic, GCC 12 moves a full tile's sums between registers, and spills some.
  template <int Lane>
  ARMOPS_INLINE static I32 add_lane(I32 sum, I32 weights, I32 values) {
    asm("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sum) : "w"(weights), "w"(values), "i"(Lane));
    return sum;
  }
};

}  // namespace
}  // namespace armops
