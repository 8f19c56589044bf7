// Weights and rows that are quantised in blocks along the depth, and what their kernels are given.
#pragma once

#include "kernels/gemm/contract.h"

namespace armops {

// A block has this many steps of the depth, in words of four.
constexpr Index kBlockDepth = 32, kBlockWords = kBlockDepth / 4;

// A panel is a float32 unit for each column, and then its blocks. A block is an int8 scale for each column, and then
// its levels, as [word][kPanel][4]. A weight is level * scale * unit. With 4 bits, a byte has an index into kLevels for
// an even word in its low half, and for the next word in its high half.
constexpr Index kUnitsBytes = kPanel * sizeof(float);
static constexpr Index block_bytes(int bits) { return kPanel + kBlockDepth * kPanel * bits / 8; }
static constexpr Index blockwise_panel_bytes(int bits, Index blocks) {
  return kUnitsBytes + blocks * block_bytes(bits);
}

// They are closer together near zero, where most weights are. A negative scale mirrors them.
constexpr int8_t kLevels[16] = {-45, -37, -29, -23, -17, -12, -8, -4, 0, 4, 8, 12, 17, 23, 29, 37};

// The first two levels of each word are one half of a block, and the last two the other. No half of the weights is
// longer than this, as a vector. If no half of a row is either, the sum of their products fits 16 bits.
constexpr float kLongestHalf = 181;
// Rounding 16 levels adds at most this to their length.
constexpr float kRoundingLength = 2;

// One block of some rows. An input is level * scale.
template <int Rows>
struct RowsBlock {
  int8_t levels[Rows][kBlockDepth];
  float scales[Rows];
  int32_t starts[Rows];  // What sums start from, where the weights are made unsigned.
};

// A block whose peak dwarfs the rest of its row keeps only its large values. This has what is left.
struct Remainder {
  RowsBlock<1> values;
  Index block;
};

// Rows lie in tiles, as [tile][block], and the last tile has as many rows as are left.
struct QuantizedRows {
  std::byte* tiles;
  Remainder* remainders;    // [row][block], of which the first few are used,
  Index* remainder_counts;  // as many as this says for each row.
  Index rows, blocks;
};

// The floats of scratch that quantising a row needs.
static constexpr Index measures_for(Index blocks) { return 3 * round_up(blocks, kPanel); }

// sums = rows @ panels + bias, for whole panels.
struct BlockwiseArgs {
  QuantizedRows rows;
  const std::byte* panels;
  Index panel_count;
  const float* bias;  // May be null.
  float* sums;
  Index sums_stride;
  std::byte* unpacked;  // Scratch, for one panel.
};

struct BlockwiseKernels {
  GemmKernel gemm;  // Only describes them.
  Index tile_rows, unpacked_block_bytes;
  // `values` are whole blocks.
  void (*quantize)(const float* values, Index row, const QuantizedRows& rows, float* measures);
  void (*multiply_8bit)(const BlockwiseArgs&);
  void (*multiply_4bit)(const BlockwiseArgs&);
};

// Both take whole blocks of float32 weights, as [depth][kPanel], and give the same bits on every instruction set.
struct BlockPacking {
  // Raises each column's unit to what those blocks need. It becomes NaN for a weight that is not finite.
  void (*measure)(const float* weights, Index blocks, float* units);
  void (*pack)(const float* weights, Index blocks, const float* units, std::byte* packed);
};

struct BlockPackings {
  BlockPacking in_8_bits, in_4_bits;
};

}  // namespace armops
