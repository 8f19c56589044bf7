#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/gemm/deep.h"
#include "kernels/gemm/tile.h"

namespace armops {
namespace {

constexpr bool kIsHalf = kRealType == DType::kFloat16;
// In float32, the least exact Winograd tile just meets its bound at this depth.
constexpr Index kMaxDepth = kIsHalf ? 128 : 576;

// Calls body(the product's tiling).
template <class Body>
ARMOPS_INLINE void with_tiling(const GemmArgs& args, Body body) {
  const bool is_packed = args.b_row_stride == kPanel && args.depth >= kUnrolledSteps<Real>;
  is_packed ? body(Tiling<Real, true>(args)) : body(Tiling<Real, false>(args));
}

void multiply(const GemmArgs& args) {
  with_tiling(args, [&](const auto& tiling) ARMOPS_LAMBDA { tiling.run(args); });
}

void multiply_series(GemmArgs args, const GemmSeries& series) {
  with_tiling(args, [&](const auto& tiling) ARMOPS_LAMBDA {
    for (Index left = series.count; left > 0; --left) {
      tiling.run(args);
      args.a_offset += series.a_step;
      args.b = static_cast<const Scalar<Real>*>(args.b) + series.b_step;
      args.c = static_cast<Scalar<Real>*>(args.c) + series.c_step;
    }
  });
}

constexpr GemmKernel kKernel{.isa = kIsHalf ? "neon_dotprod" : kIsaName,
                             .operands = kRealType,
                             .sums = kRealType,
                             .lanes = kLanesOf<Real>,
                             .tile_columns = kTileVectors * kLanesOf<Real>,
                             .macs_per_cycle = kMacsPerCycle * kLanesOf<Real> / kLanes,
                             .max_depth = kMaxDepth,
                             .multiply = multiply,
                             .multiply_series = multiply_series};

constexpr DeepKernel kDeepKernel{{.isa = kKernel.isa,
                                  .operands = kRealType,
                                  .sums = kRealType,
                                  .lanes = 1,
                                  .tile_columns = kDeepColumns,
                                  .macs_per_cycle = kKernel.macs_per_cycle,
                                  .max_depth = kLanesOf<Real> * kMaxDepth,
                                  .multiply = deep_gemm<Real>},
                                 kLanesOf<Real>};

}  // namespace

ARMOPS_EXPORT(GemmKernel, kKernel)
ARMOPS_EXPORT(DeepKernel, kDeepKernel)

}  // namespace armops
