#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/gemm/tile.h"

namespace armops {
namespace {

constexpr bool kIsHalf = kRealType == DType::kFloat16;
// In float32, the least exact Winograd tile just meets its bound at this depth.
constexpr Index kMaxDepth = kIsHalf ? 128 : 576;

void multiply(const GemmArgs& args) {
  args.b_row_stride == kPanel&& args.depth >= kUnrolledSteps<Real> ? gemm<Real>(args) : gemm<Real, false>(args);
}

constexpr GemmKernel kKernel{.isa = kIsHalf ? "neon_dotprod" : kIsaName,
                             .operands = kRealType,
                             .sums = kRealType,
                             .lanes = kLanesOf<Real>,
                             .tile_columns = kTileVectors * kLanesOf<Real>,
                             .macs_per_cycle = kMacsPerCycle * kLanesOf<Real> / kLanes,
                             .max_depth = kMaxDepth,
                             .multiply = multiply};

}  // namespace

ARMOPS_EXPORT(GemmKernel, kKernel)

}  // namespace armops
