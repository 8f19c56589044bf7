// The 8-bit tile for SMMLA, which multiplies two rows of eight values by two columns.
#pragma once

#include "kernels/int8/gemm.h"

namespace armops {
namespace {

// Alternates eight bytes from each of two rows. An odd last row pairs with itself.
inline void pair_rows(const Int8Product& shared, void* arranged) {
  const Int8Product source = shared;
  uint64_t* to = static_cast<uint64_t*>(arranged);
  for (Index row = 0; row < source.rows; row += 2) {
    const void* const* pointers = source.a + row;
    for (Index segment = 0; segment < source.segments; ++segment, pointers += source.pointer_stride) {
      const char* upper = static_cast<const char*>(pointers[0]) + source.a_offset;
      const char* lower = static_cast<const char*>(pointers[row + 1 < source.rows]) + source.a_offset;
      Index i = 0;
      for (; i + 16 <= source.depth; i += 16, to += 4) {
        const uint64x2_t a = load<uint64x2_t>(upper + i), b = load<uint64x2_t>(lower + i);
        store(to, vzip1q_u64(a, b));
        store(to + 2, vzip2q_u64(a, b));
      }
      if (i < source.depth) {
        *to++ = load<uint64_t>(upper + i);
        *to++ = load<uint64_t>(lower + i);
      }
    }
  }
}

// From [2][kPanel][4] to [kPanel][8], for each eight of the depth.
inline void pair_columns(const void* panels, Index bytes, void* arranged) {
  const I32* from = static_cast<const I32*>(panels);
  for (I32* to = static_cast<I32*>(arranged); bytes > 0; bytes -= 8 * kPanel, from += 8, to += 8) {
    ARMOPS_UNROLL for (int v = 0; v < 4; ++v) {
      const I32 first = load<I32>(from + v), second = load<I32>(from + 4 + v);
      store(to + 2 * v, zip<0>(first, second));
      store(to + 2 * v + 1, zip<1>(first, second));
    }
  }
}

template <int Rows, int Vectors>
struct MatrixTile {
  static constexpr int kRows = Rows, kVectors = Vectors, kPairs = (Rows + 1) / 2;
  I32 sums[kPairs][2 * Vectors];  // Each is two rows by two columns.

  ARMOPS_INLINE void start(const int32_t* offsets) {
    ARMOPS_UNROLL for (int p = 0; p < kPairs; ++p, advance(offsets, 0)) {
      ARMOPS_UNROLL for (int v = 0; v < 2 * Vectors; ++v) sums[p][v] =
          I32(vdupq_n_u64(load<uint64_t>(offsets + 2 * v)));
    }
  }

  template <int Depth>
  ARMOPS_INLINE void add(const std::byte* const (&a)[Rows], Index k, const std::byte*& b, Index panel_bytes) {
    ARMOPS_UNROLL for (int step = 0; step < Depth / 8; ++step) {
      I32 values[kPairs];
      ARMOPS_UNROLL for (int p = 0; p < kPairs; ++p) values[p] = load<I32>(a[2 * p] + 2 * k + 16 * step);
      ARMOPS_UNROLL for (int v = 0; v < 2 * Vectors; ++v) {
        const I32 weights = load<I32>(b + step * 8 * kPanel + v / 8 * panel_bytes + v % 8 * 16);
        ARMOPS_UNROLL for (int p = 0; p < kPairs; ++p) {
          asm("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums[p][v]) : "w"(values[p]), "w"(weights));
        }
      }
    }
    advance(b, Depth * kPanel);
  }

  ARMOPS_INLINE I32 sum(int r, int v) const {
    const uint64x2_t left = uint64x2_t(sums[r / 2][2 * v]), right = uint64x2_t(sums[r / 2][2 * v + 1]);
    return I32(r % 2 ? vzip2q_u64(left, right) : vzip1q_u64(left, right));
  }
};

}  // namespace
}  // namespace armops
