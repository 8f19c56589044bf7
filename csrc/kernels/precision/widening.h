// The float32 GEMM micro-kernel for few rows, which widens 16-bit panels in registers as it reads them.
#pragma once

#include "kernels/elementwise/copy.h"
#include "kernels/gemm/tile.h"

namespace armops {
namespace {

// Format is Float16 or BFloat16. This tile is number `turn` of the `turns` that read the same columns.
template <class Format, int Rows, int Vectors>
[[gnu::noinline]] void widening_tile(const GemmArgs& args, Index row, Index column, Index turn, Index turns) {
  using Tile = GemmTile<F32, Rows, Vectors, true>;
  constexpr int kLineSteps = kCacheLine / (kPanel * sizeof(uint16_t));
  F32 sums[Rows][Vectors];
  Tile::start(sums, args, column);
  const Index depth = args.depth, stride = args.panel_stride, first = column / kPanel * stride + column % kPanel;
  const uint16_t* b = static_cast<const uint16_t*>(args.b) + first;
  // Each turn prefetches its share of the next block.
  const Index share = args.segments * depth * kPanel / turns, ahead_step = kLineSteps * kPanel / turns;
  const uint16_t* ahead = args.next_b ? static_cast<const uint16_t*>(args.next_b) + first + turn * share : b;
  for (Index segment = 0; segment < args.segments; ++segment) {
    const void* const* pointers = args.a + segment * args.pointer_stride + row;
    const float* a[Rows];
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) a[r] = static_cast<const float*>(pointers[r]) + args.a_offset;
    const auto add_step = [&](Index k) ARMOPS_LAMBDA {
      F32 weights[Vectors];
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
        weights[v] = Format::read(b + v / kPanelVectors * stride + v % kPanelVectors * kLanes, kLanes);
      }
      Tile::add_step(sums, a, k, weights);
      advance(b, kPanel);
    };
    Index k = 0;
    for (; k + kLineSteps <= depth; k += kLineSteps, advance(ahead, ahead_step)) {
      ARMOPS_UNROLL for (int p = 0; p < Tile::kPanels; ++p) __builtin_prefetch(ahead + p * stride, 0, 2);
      ARMOPS_UNROLL for (int i = 0; i < kLineSteps; ++i) add_step(k + i);
    }
    for (; k < depth; ++k) add_step(k);
  }
  Tile::write(sums, args, row, column, lesser(kLanes, args.columns - column - (Vectors - 1) * kLanes));
}

// The most vectors of whole panels whose sums and weights fit the registers beside one value of a.
constexpr int widening_vectors(int rows) {
  int panels = 4;
  while (panels > 1 && (rows + 1) * panels * kPanelVectors >= kRegisters) panels /= 2;
  return panels * kPanelVectors;
}

template <class Format>
void widening_gemm(const GemmArgs& args) {
  const Index tiles = ceil_div(args.rows, kTileRows), tallest = ceil_div(args.rows, tiles);
  with_constant<kTileRows>(tallest, [&](auto height) ARMOPS_LAMBDA {
    constexpr int kRows = decltype(height)::value;
    Index column = 0;
    const auto take_columns = [&]<int Vectors>() ARMOPS_LAMBDA {
      for (; args.columns - column > (Vectors - 1) * kLanes; column += Vectors * kLanes) {
        for (Index tile = 0, row = 0; tile < tiles; ++tile) {
          const bool is_tall = tile < args.rows - (kRows - 1) * tiles;
          is_tall ? widening_tile<Format, kRows, Vectors>(args, row, column, tile, tiles)
                  : widening_tile<Format, greater(kRows - 1, 1), Vectors>(args, row, column, tile, tiles);
          row += is_tall ? kRows : kRows - 1;
        }
      }
    };
    take_columns.template operator()<widening_vectors(kRows)>();
    take_columns.template operator()<kPanelVectors>();
    take_columns.template operator()<1>();
  });
}

}  // namespace
}  // namespace armops
