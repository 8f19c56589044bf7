// Multiplies quantised rows by panels in blocks. A block's products are summed as integers, and then scaled.
//
// An instruction set gives a `Dot`:
//   kRows, kVectors    the rows of a tile, and how many vectors of its columns are summed at a time
//   kUnsignedWeights   whether it takes weights with 128 added
//   kSumsIn16Bits      whether it relies on kLongestHalf
//   start(word)        a Sum, from a RowsBlock's start
//   add<Word>(sum, weights, levels)   adds to each lane the products of its word of weights and that word of a row
//   scale(scales)      a Scale, from a vector of blocks' scales
//   scaled(sum, scale) their product, in float32
//   look_up(table, places)            for a table of 16
#pragma once

#include "kernels/blockwise/rows.h"

namespace armops {
namespace {

using U8 = uint8_t __attribute__((vector_size(sizeof(I32))));

constexpr Index kBlockWordBytes = 4 * kPanel;
// Enough to cover the wait for memory, at the rate that one row reads weights.
constexpr Index kStreamingDistance = 2 * kKiB;

// A block as it is stored.
template <class Dot, int Bits>
struct PackedBlock {
  static constexpr Index kBytes = block_bytes(Bits);
  const std::byte* data;

  ARMOPS_INLINE I8 weights(int word, int vector) const {
    constexpr int8_t kOffset = Dot::kUnsignedWeights ? -128 : 0;
    const I8 bytes = load<I8>(data + kPanel + word * Bits / 8 * kBlockWordBytes + vector * sizeof(I8));
    if constexpr (Bits == 8) return bytes ^ kOffset;
    return Dot::look_up(load<Bytes>(kLevels) ^ kOffset, word % 2 ? I8(U8(bytes) >> 4) : bytes & 15);
  }
  ARMOPS_INLINE I32 whole_scales(int vector) const {
    I32 scales[kPanelVectors];
    widen(load<Bytes>(data), scales);
    return scales[vector];
  }
  ARMOPS_INLINE auto scale(int vector) const { return Dot::scale(whole_scales(vector)); }
  ARMOPS_INLINE void prefetch() const {
    ARMOPS_UNROLL for (Index i = 0; i < kBytes; i += kCacheLine) __builtin_prefetch(data + kStreamingDistance + i);
  }
};

template <class Dot, int Rows>
struct BlockTile {
  F32 sums[Rows][kPanelVectors] = {};

  template <class Block>
  ARMOPS_INLINE void add(const RowsBlock<Rows>& rows, const Block& block) {
    constexpr int kVectors = Dot::kVectors;
    // Then the registers are all for the integers.
    if constexpr (Rows * (kPanelVectors + kVectors * sizeof(typename Dot::Sum) / sizeof(I32)) > kRegisters - 4)
      asm("" : "+m"(sums));
    ARMOPS_UNROLL for (int first = 0; first < kPanelVectors; first += kVectors) {
      typename Dot::Sum whole[Rows][kVectors];
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
        ARMOPS_UNROLL for (int v = 0; v < kVectors; ++v) whole[r][v] = Dot::start(rows.starts[r]);
      }
      unroll<kBlockWords>([&](auto word) ARMOPS_LAMBDA {
        I8 weights[kVectors];
        ARMOPS_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = block.weights(word, first + v);
        ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
          ARMOPS_UNROLL for (int v = 0; v < kVectors; ++v) whole[r][v] =
              Dot::template add<word>(whole[r][v], weights[v], rows.levels[r]);
        }
      });
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
        ARMOPS_UNROLL for (int v = 0; v < kVectors; ++v) {
          F32& sum = sums[r][first + v];
          sum = multiply_add(Dot::scaled(whole[r][v], block.scale(first + v)), splat<F32>(rows.scales[r]), sum);
        }
      }
    }
  }

  ARMOPS_INLINE F32 sum(int r, int v) const { return sums[r][v]; }
};

// The tile for many rows, which share the unpacking of each block. SDOT and SMMLA have their own.
template <class Dot>
struct UnpackedTile : BlockTile<Dot, Dot::kRows> {
  struct Block {
    I8 levels[kBlockWords][kPanelVectors];
    typename Dot::Scale scales[kPanelVectors];

    template <class Packed>
    ARMOPS_INLINE void unpack(const Packed& packed) {
      ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        scales[v] = packed.scale(v);
        ARMOPS_UNROLL for (int word = 0; word < kBlockWords; ++word) levels[word][v] = packed.weights(word, v);
      }
    }
    ARMOPS_INLINE I8 weights(int word, int vector) const { return levels[word][vector]; }
    ARMOPS_INLINE auto scale(int vector) const { return scales[vector]; }
  };
};

template <class Dot, class FullTile, int Bits>
class BlockwiseGemm {
 public:
  static void run(const BlockwiseArgs& args) {
    const Index rows = args.rows.rows, panel_bytes = blockwise_panel_bytes(Bits, args.rows.blocks);
    const Index unpacked_rows = rows > kRows ? round_down(rows, kRows) : 0;
    for (Index i = 0; i < args.panel_count; ++i) {
      const Panel panel{args.panels + i * panel_bytes, args.bias ? args.bias + i * kPanel : kNoBias,
                        args.sums + i * kPanel, args.sums_stride};
      if (unpacked_rows) multiply_unpacked(args, panel, unpacked_rows);
      if (unpacked_rows == rows) continue;
      with_constant<kRows>(rows - unpacked_rows, [&](auto count) {
        multiply_packed<decltype(count)::value>(args.rows, unpacked_rows, panel);
      });
    }
    for (Index row = 0; row < rows; ++row) {
      if (args.rows.remainder_counts[row]) add_remainders(args, row);
    }
  }

 private:
  using Packed = PackedBlock<Dot, Bits>;
  using Unpacked = typename FullTile::Block;
  static constexpr int kRows = Dot::kRows;
  static constexpr float kNoBias[kPanel] = {};

  struct Panel {
    const std::byte* data;
    const float* bias;
    float* sums;
    Index sums_stride;

    Packed block(Index number) const { return {data + kUnitsBytes + number * Packed::kBytes}; }

    template <int Rows, class Tile>
    ARMOPS_INLINE void finish(const Tile& tile, Index first_row) const {
      ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        const F32 units = load<F32>(data + v * sizeof(F32)), added = load<F32>(bias + v * kLanes);
        ARMOPS_UNROLL for (int r = 0; r < Rows; ++r)
            store(sums + (first_row + r) * sums_stride + v * kLanes, multiply_add(tile.sum(r, v), units, added));
      }
    }
  };

  template <int Rows>
  static const RowsBlock<Rows>* tile_at(const QuantizedRows& rows, Index first_row) {
    return reinterpret_cast<const RowsBlock<Rows>*>(rows.tiles + first_row * rows.blocks * sizeof(RowsBlock<1>));
  }

  template <int Rows>
  [[gnu::noinline]] static void multiply_packed(const QuantizedRows& rows, Index first_row, const Panel panel) {
    BlockTile<Dot, Rows> tile;
    const RowsBlock<Rows>* inputs = tile_at<Rows>(rows, first_row);
    Packed block = panel.block(0);
    for (Index left = rows.blocks; left > 0; --left, advance(inputs, 1), advance(block.data, Packed::kBytes)) {
      block.prefetch();
      tile.add(*inputs, block);
    }
    panel.template finish<Rows>(tile, first_row);
  }

  [[gnu::noinline]] static void multiply_unpacked(const BlockwiseArgs& args, const Panel panel, Index rows) {
    const Index blocks = args.rows.blocks;
    Unpacked* const unpacked = reinterpret_cast<Unpacked*>(args.unpacked);
    for (Index i = 0; i < blocks; ++i) {
      panel.block(i).prefetch();
      unpacked[i].unpack(panel.block(i));
    }
    // The tiles share the fetching of the next panel.
    const std::byte* next = panel.block(blocks).data;
    const Index step = lesser(kCacheLine, ceil_div(Packed::kBytes, rows / kRows));
    const RowsBlock<kRows>* inputs = tile_at<kRows>(args.rows, 0);
    for (Index row = 0; row < rows; row += kRows) {
      FullTile tile;
      for (const Unpacked* block = unpacked; block < unpacked + blocks; advance(block, 1), advance(inputs, 1)) {
        __builtin_prefetch(next, 0, 2);
        next += step;
        tile.add(*inputs, *block);
      }
      panel.template finish<kRows>(tile, row);
    }
  }

  static void add_remainders(const BlockwiseArgs& args, Index row) {
    const Remainder* const remainders = args.rows.remainders + row * args.rows.blocks;
    const Index count = args.rows.remainder_counts[row], panel_bytes = blockwise_panel_bytes(Bits, args.rows.blocks);
    for (Index i = 0; i < args.panel_count; ++i) {
      float* const sums = args.sums + row * args.sums_stride + i * kPanel;
      const Panel panel{args.panels + i * panel_bytes, sums, sums, 0};
      BlockTile<Dot, 1> tile;
      for (Index j = 0; j < count; ++j) tile.add(remainders[j].values, panel.block(remainders[j].block));
      panel.template finish<1>(tile, 0);
    }
  }
};

template <class Dot, class FullTile = UnpackedTile<Dot>>
constexpr BlockwiseKernels blockwise_kernels(const char* isa, double macs_per_cycle) {
  GemmKernel gemm{};
  gemm.isa = isa;
  gemm.operands = DType::kInt8;
  gemm.sums = DType::kFloat32;
  gemm.lanes = kLanes;
  gemm.tile_columns = kPanel;
  gemm.macs_per_cycle = macs_per_cycle;
  return {.gemm = gemm,
          .tile_rows = Dot::kRows,
          .unpacked_block_bytes = sizeof(typename FullTile::Block),
          .quantize = RowQuantizer<Dot>::run,
          .multiply_8bit = BlockwiseGemm<Dot, FullTile, 8>::run,
          .multiply_4bit = BlockwiseGemm<Dot, FullTile, 4>::run};
}

// What most Dots share: signed weights, and scales in float32.
struct SignedDot {
  using Scale = F32;
  static constexpr bool kUnsignedWeights = false;

  ARMOPS_INLINE static F32 scale(I32 scales) { return to_float(scales); }
  template <int Word>
  ARMOPS_INLINE static I32 repeated(const int8_t* levels) {
    // AMD's cores repeat a float as they load it, but an integer only in a vector unit.
    return I32(splat<F32>(load<float>(levels + 4 * Word)));
  }
};

}  // namespace
}  // namespace armops
