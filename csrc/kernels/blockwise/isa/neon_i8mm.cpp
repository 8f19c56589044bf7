#include "kernels/simd/narrow/neon.h"
// The kernels are written over that header.
#include "kernels/blockwise/dot_neon.h"
#include "kernels/blockwise/isa/exports.h"

namespace armops {
namespace {

// The lower halves of two vectors, or with Half = 1 the upper ones.
template <int Half, class V>
ARMOPS_INLINE V zip_halves(V a, V b) {
  return V(zip<Half>(uint64x2_t(a), uint64x2_t(b)));
}

// SMMLA multiplies two rows of eight values by two columns, so each vector of sums is two rows by two columns.
struct MatrixTile {
  static constexpr int kRowPairs = LaneDot::kRows / 2, kColumnPairs = kPanel / 2, kEights = kBlockDepth / 8;

  struct Block {
    I32 levels[kColumnPairs][kEights];
    BiasedScale scales[kColumnPairs];

    template <class Packed>
    ARMOPS_INLINE void unpack(const Packed& packed) {
      ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        const F32 four = packed.scale(v);
        scales[2 * v] = BiasedScale::of(zip_halves<0>(four, four));
        scales[2 * v + 1] = BiasedScale::of(zip_halves<1>(four, four));
        ARMOPS_UNROLL for (int i = 0; i < kEights; ++i) {
          const I32 first = I32(packed.weights(2 * i, v)), second = I32(packed.weights(2 * i + 1, v));
          levels[2 * v][i] = zip<0>(first, second);
          levels[2 * v + 1][i] = zip<1>(first, second);
        }
      }
    }
  };

  F32 sums[kRowPairs][kColumnPairs] = {};

  ARMOPS_INLINE void add(const RowsBlock<2 * kRowPairs>& rows, const Block& block) {
    I8 levels[kRowPairs][kEights];
    ARMOPS_UNROLL for (int p = 0; p < kRowPairs; ++p) {
      ARMOPS_UNROLL for (int i = 0; i < kEights; i += 2) {
        const I8 upper = load<I8>(rows.levels[2 * p] + 8 * i), lower = load<I8>(rows.levels[2 * p + 1] + 8 * i);
        levels[p][i] = zip_halves<0>(upper, lower);
        levels[p][i + 1] = zip_halves<1>(upper, lower);
      }
    }
    const F32 four = load<F32>(rows.scales), row_scales[] = {zip<0>(four, four), zip<1>(four, four)};
    ARMOPS_UNROLL for (int c = 0; c < kColumnPairs; ++c) {
      const BiasedScale& scale = block.scales[c];
      I32 whole[kRowPairs];
      ARMOPS_UNROLL for (I32& each : whole) each = scale.start();
      ARMOPS_UNROLL for (int i = 0; i < kEights; ++i) {
        const I32 weights = BiasedScale::fresh(block.levels[c][i]);
        ARMOPS_UNROLL for (int p = 0; p < kRowPairs; ++p) {
          asm volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(whole[p]) : "w"(levels[p][i]), "w"(weights));
        }
      }
      const F32 factor = BiasedScale::fresh(scale.factor);
      ARMOPS_UNROLL for (int p = 0; p < kRowPairs; ++p) sums[p][c] =
          BiasedScale::multiply_add_whole(scale.scaled(whole[p], factor), row_scales[p], sums[p][c]);
    }
  }

  ARMOPS_INLINE F32 sum(int r, int v) const {
    const F32 left = sums[r / 2][2 * v], right = sums[r / 2][2 * v + 1];
    return r % 2 ? zip_halves<1>(left, right) : zip_halves<0>(left, right);
  }
};

}  // namespace

constinit const BlockwiseKernels kI8mmBlockwise = blockwise_kernels<LaneDot, MatrixTile>("neon_i8mm", 80);

}  // namespace armops
