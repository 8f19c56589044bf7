// The GEMM micro-kernel for BFMMLA, which multiplies two rows of four bfloat16 values by two columns, into float32.
#pragma once

#include "kernels/gemm/tile.h"
#include "kernels/precision/contract.h"
#include "kernels/simd/neon.h"

namespace armops {
namespace {

template <int Rows, int Vectors>
struct PairedTile {
  using Plain = GemmTile<F32, Rows, Vectors, true>;
  static constexpr int kPairs = ceil_div(Rows, 2), kColumns = Vectors * kLanes;

  // Each sum is two rows by two columns.
  ARMOPS_INLINE static void accumulate(F32 (&sums)[kPairs][2 * Vectors], const GemmArgs& args, Index row,
                                       const float* b, Prefetch prefetch) {
    const float* a[kPairs];
    ARMOPS_UNROLL for (int p = 0; p < kPairs; ++p) a[p] =
        static_cast<const float*>(args.a[row + 2 * p]) + 2 * args.a_offset;
    const char* ahead = reinterpret_cast<const char*>(intptr_t(b) + prefetch.offset);
    const auto add_four = [&](int step) ARMOPS_LAMBDA {
      if constexpr (Rows > 2) __builtin_prefetch(ahead + step * prefetch.step, 0, 2);
      F32 values[kPairs];
      ARMOPS_UNROLL for (int p = 0; p < kPairs; ++p) values[p] = load<F32>(a[p] + step * kLanes);
      ARMOPS_UNROLL for (int v = 0; v < 2 * Vectors; v += 2) {
        const float* place = b + step * 2 * kPanel + v * kLanes;
        const F32 weights[] = {load<F32>(place), load<F32>(place + kLanes)};
        ARMOPS_UNROLL for (int i = 0; i < 2; ++i) ARMOPS_UNROLL for (int p = 0; p < kPairs; ++p) {
          asm("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sums[p][v + i]) : "w"(values[p]), "w"(weights[i]));
        }
      }
    };
    const auto add_fours = [&]<int Count>() ARMOPS_LAMBDA {
      ARMOPS_UNROLL for (int step = 0; step < Count; ++step) add_four(step);
      ARMOPS_UNROLL for (const float*& pair : a) advance(pair, Count * kLanes);
      advance(b, Count * 2 * kPanel), advance(ahead, Count * prefetch.step);
    };
    // With four multipliers, the core can barely issue a turn's other instructions beside them.
    constexpr int kUnroll = Rows > 2 && Vectors == kPanelVectors ? 4 : 1;
    Index fours = args.depth / 2;
    for (; fours >= kUnroll; fours -= kUnroll) add_fours.template operator()<kUnroll>();
    _Pragma("GCC unroll 1") for (; fours > 0; --fours) add_fours.template operator()<1>();
  }

  // Makes each tile from `column` on that needs all of the vectors, and returns the column that it reached.
  [[gnu::noinline]] static Index run(const GemmArgs& args, Index row, Index column, Prefetch prefetch) {
    do {
      F32 sums[kPairs][2 * Vectors];
      const float* bias = static_cast<const float*>(args.bias);
      ARMOPS_UNROLL for (int v = 0; v < 2 * Vectors; ++v) {
        const F32 start = bias ? F32(vdupq_n_u64(load<uint64_t>(bias + column + 2 * v))) : F32{};
        ARMOPS_UNROLL for (int p = 0; p < kPairs; ++p) sums[p][v] = start;
      }
      if (args.c_is_cold) Plain::prefetch_tile(args.c, args.c_stride, row, column);
      accumulate(sums, args, row, static_cast<const float*>(args.b) + size_t(column) / kPanel * args.panel_stride,
                 prefetch);
      F32 rows[Rows][Vectors];
      unroll<Rows * Vectors>([&](auto i) ARMOPS_LAMBDA {
        constexpr int kRow = decltype(i)::value / Vectors, kVector = decltype(i)::value % Vectors;
        const F32* pair = sums[kRow / 2] + 2 * kVector;
        rows[kRow][kVector] = F32(zip<kRow % 2>(uint64x2_t(pair[0]), uint64x2_t(pair[1])));
      });
      const Index last_lanes = args.columns - column - (kColumns - kLanes);
      last_lanes >= kLanes ? Plain::write(rows, args, row, column, kLanes)
                           : Plain::write(rows, args, row, column, last_lanes);
      column += kColumns;
    } while (args.columns - column > kColumns - kLanes);
    return column;
  }
};

inline void paired_gemm(const GemmArgs& args) {
  const Index pairs = ceil_div(args.rows, 2), tiles = ceil_div(pairs, kTileRows / 2);
  Prefetch prefetch{};
  if (args.next_b) {
    prefetch.offset = intptr_t(args.next_b) - intptr_t(args.b);
    prefetch.step = lesser(kCacheLine, ceil_div(2 * kCacheLine, tiles));
  }
  const Index tile_bytes = args.next_b ? args.depth * kPanel * Index{sizeof(float)} / tiles : 0;
  for (Index tile = 0; tile < tiles; ++tile, prefetch.offset += tile_bytes) {
    const Range own = share(pairs, tiles, tile);
    const Index row = 2 * own.begin;
    with_constant<kTileRows>(lesser(args.rows, 2 * own.end) - row, [&](auto rows) ARMOPS_LAMBDA {
      for (Index column = 0; column < args.columns;) {
        with_constant<kPanelVectors>(
            lesser(kPanelVectors, ceil_div(args.columns - column, kLanes)), [&](auto vectors) ARMOPS_LAMBDA {
              column = PairedTile<decltype(rows)::value, decltype(vectors)::value>::run(args, row, column, prefetch);
            });
      }
    });
  }
}

}  // namespace
}  // namespace armops
