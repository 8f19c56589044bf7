// Winograd mixes a tile's inputs, so each output has rounding errors of the size of them all. This finds the outputs
// whose own receptive fields are too faint for that, or that a NaN or an infinity has spoilt, and makes them again.
#pragma once

#include "ops/convolution/algorithms.h"
#include "ops/convolution/winograd_tiling.h"

namespace armops {

// A tile may have this many times the energy of an output's field. It has about 4 times if its pixels are all alike,
// so errors are at most 16 times the usual ones.
constexpr float kMaxEnergyRatio = 1024;
// Outside these, squares may have underflowed or overflowed.
constexpr float kLeastEnergy = 0x1p-90f, kMostEnergy = 0x1p110f;

// Whether no output needs repair. If not, the tile's pixels must be measured one by one.
inline bool is_surely_even(const TileEnergy& energy) {
  return energy.total >= kLeastEnergy && energy.total <= kMostEnergy &&
         energy.least_field * kMaxEnergyRatio >= energy.total;
}

// What to multiply the tile's inputs by, when measuring its pixels.
inline float measuring_scale(const TileEnergy& energy) {
  return energy.total < kLeastEnergy ? 0x1p90f : energy.total <= kMostEnergy ? 1 : 0x1p-72f;
}

// For some columns of one group, in one block of tiles.
class Repairs {
 public:
  Repairs(const Kernels& kernels, const ConvArgs& conv, Index group, Range columns);

  // After the tile's outputs have been written. Those that need no products are repaired at once.
  void inspect(const Tile& tile, const PixelEnergies& energies, bool is_finite);
  // Computes the others together, which reads the weights once. `sums` has room for all of the block's outputs, and
  // `scratch` is a direct convolution's. Returns false if only float32 can do it.
  bool finish(std::byte* sums, std::byte* scratch) const;

 private:
  enum class Remedy { kNone, kBias, kNaN, kDirect };
  static constexpr Index kMaxRunsInTile = kMaxWinogradSide * kMaxWinogradSide / 2;

  void repair(Remedy remedy, Index image, Index y, Range columns);
  OutputBlock outputs_at(Index image, Index y, Range columns) const;
  // Copies sums to the outputs, and applies the epilogue. A stride of zero repeats one row.
  void write(const OutputBlock& outputs, const std::byte* sums, Index stride) const;

  const Kernels& kernels_;
  const ConvArgs& conv_;
  const Index group_;
  const Range columns_;
  const std::byte* const bias_;
  Range runs_[kMaxTiles * kMaxRunsInTile];  // Of pixels, each within a row of a tile.
  Index run_count_ = 0;
};

}  // namespace armops
