// The 8-bit GEMM for SMMLA, which multiplies two rows of eight values by two columns.
#pragma once

#include "kernels/gemm/contract.h"
#include "kernels/simd/neon.h"

namespace armops {
namespace {

// Alternates eight bytes from each of two rows. An odd last row pairs with itself.
inline void pair_rows(const void* const* rows, Index count, Index depth, void* arranged) {
  uint64_t* to = static_cast<uint64_t*>(arranged);
  for (Index row = 0; row < count; row += 2) {
    const char* upper = static_cast<const char*>(rows[row]);
    const char* lower = static_cast<const char*>(rows[lesser(row + 1, count - 1)]);
    Index i = 0;
    for (; i + 16 <= depth; i += 16, to += 4) {
      const uint64x2_t a = load<uint64x2_t>(upper + i), b = load<uint64x2_t>(lower + i);
      store(to, vzip1q_u64(a, b));
      store(to + 2, vzip2q_u64(a, b));
    }
    if (i < depth) {
      *to++ = load<uint64_t>(upper + i);
      *to++ = load<uint64_t>(lower + i);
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

template <int Pairs>
[[gnu::noinline]] void i8mm_rows(const GemmArgs& shared, Index row) {
  const GemmArgs args = shared;
  for (Index column = 0; column < args.columns; column += kPanel) {
    int32x4_t sums[Pairs][8];  // Each is two rows by two columns.
    ARMOPS_UNROLL for (int v = 0; v < 8; ++v) {
      const uint64_t bias = load<uint64_t>(static_cast<const int32_t*>(args.bias) + column + 2 * v);
      ARMOPS_UNROLL for (int p = 0; p < Pairs; ++p) sums[p][v] = int32x4_t(vdupq_n_u64(bias));
    }
    const int32_t* b = static_cast<const int32_t*>(args.b) + column / kPanel * args.panel_stride;
    const int32_t* a[Pairs];
    ARMOPS_UNROLL for (int p = 0; p < Pairs; ++p) a[p] = static_cast<const int32_t*>(args.a[row + 2 * p]);
    for (Index k = 0; k < 2 * args.depth; k += 4, b += 2 * kPanel) {
      int8x16_t values[Pairs];
      ARMOPS_UNROLL for (int p = 0; p < Pairs; ++p) values[p] = load<int8x16_t>(a[p] + k);
      ARMOPS_UNROLL for (int v = 0; v < 8; ++v) {
        const int8x16_t weights = load<int8x16_t>(b + 4 * v);
        ARMOPS_UNROLL for (int p = 0; p < Pairs; ++p) sums[p][v] = vmmlaq_s32(sums[p][v], values[p], weights);
      }
    }
    const auto write = [&](Index columns) ARMOPS_LAMBDA {
      ARMOPS_UNROLL for (int r = 0; r < 2 * Pairs; ++r) {
        if (r == 2 * Pairs - 1 && row + r >= args.rows) break;
        int32_t* c = static_cast<int32_t*>(args.c) + (row + r) * args.c_stride + column;
        ARMOPS_UNROLL for (int v = 0; v < 4; ++v) {
          const uint64x2_t left = uint64x2_t(sums[r / 2][2 * v]), right = uint64x2_t(sums[r / 2][2 * v + 1]);
          const I32 values = I32(r % 2 ? vzip2q_u64(left, right) : vzip1q_u64(left, right));
          if (columns > 4 * v) store_first(c + 4 * v, values, columns - 4 * v);
        }
      }
    };
    args.columns - column >= kPanel ? write(kPanel) : write(args.columns - column);
  }
}

inline void gemm_i8mm(const GemmArgs& args) {
  for (Index row = 0; row < args.rows; row += kTileRows) {
    with_constant<kTileRows / 2>(ceil_div(lesser(kTileRows, args.rows - row), 2),
                                 [&](auto pairs) ARMOPS_LAMBDA { i8mm_rows<decltype(pairs)::value>(args, row); });
  }
}

}  // namespace
}  // namespace armops
