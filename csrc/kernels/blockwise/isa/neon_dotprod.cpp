#include "kernels/simd/narrow/neon.h"
// The kernels are written over that header.
#include "kernels/blockwise/dot_neon.h"
#include "kernels/blockwise/isa/exports.h"

namespace armops {
namespace {

// Takes ten multiplies' turns for each eight SDOTs, and every register.
struct LaneTile {
  static constexpr int kRows = LaneDot::kRows;

  struct Block {
    I8 levels[kPanelVectors][kBlockWords];
    BiasedScale scales[kPanelVectors];

    template <class Packed>
    ARMOPS_INLINE void unpack(const Packed& packed) {
      ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        scales[v] = BiasedScale::of(packed.scale(v));
        ARMOPS_UNROLL for (int word = 0; word < kBlockWords; ++word) levels[v][word] = packed.weights(word, v);
      }
    }
  };

  F32 sums[kRows][kPanelVectors] = {};

  ARMOPS_INLINE void add(const RowsBlock<kRows>& rows, const Block& block) {
    I8 levels[kRows][2];
    ARMOPS_UNROLL for (int i = 0; i < 2 * kRows; ++i) levels[i / 2][i % 2] = load<I8>(rows.levels[i / 2] + i % 2 * 16);
    const F32 row_scales = load<F32>(rows.scales);
    ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      const BiasedScale& scale = block.scales[v];
      I32 whole[kRows];
      ARMOPS_UNROLL for (I32& each : whole) each = scale.start();
      unroll<kBlockWords>([&](auto word) ARMOPS_LAMBDA {
        const I8 weights = BiasedScale::fresh(block.levels[v][word]);
        ARMOPS_UNROLL for (int r = 0; r < kRows; ++r) {
          whole[r] = LaneDot::add_lane<word % 4>(whole[r], weights, levels[r][word / 4]);
          pin(whole[r]);
        }
      });
      const F32 factor = BiasedScale::fresh(scale.factor);
      unroll<kRows>([&](auto r) ARMOPS_LAMBDA {
        sums[r][v] = multiply_add_lane<r>(row_scales, scale.scaled(whole[r], factor), sums[r][v]);
        asm volatile("" : "+w"(sums[r][v]));
      });
    }
  }

  ARMOPS_INLINE F32 sum(int r, int v) const { return sums[r][v]; }
};

}  // namespace

constinit const BlockwiseKernels kDotprodBlockwise = blockwise_kernels<LaneDot, LaneTile>("neon_dotprod", 25);

}  // namespace armops
