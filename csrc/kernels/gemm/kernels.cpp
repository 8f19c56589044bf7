#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/gemm/narrow.h"

namespace armops {
namespace {

constexpr NarrowKernel kKernel{{.isa = kIsaName,
                                .operands = DType::kFloat32,
                                .sums = DType::kFloat32,
                                .lanes = kLanes / kNarrowFold,
                                .tile_columns = kNarrowVectors * kLanes / kNarrowFold,
                                .macs_per_cycle = kMacsPerCycle,
                                .max_depth = kNarrowFold * 512,
                                .multiply = narrow_gemm}};

}  // namespace

ARMOPS_EXPORT(NarrowKernel, kKernel)

}  // namespace armops
