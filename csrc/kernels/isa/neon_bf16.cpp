#include "kernels/simd/neon.h"
// The kernels are written over that header.
#include "kernels/isa/exports.h"
#include "kernels/precision/bfmmla.h"
#include "kernels/precision/pairs.h"

namespace armops {

// BFMMLA has four times the multiplies of FMLA, and its loop has a little more to issue beside them.
constinit const BFloat16Kernels kNeonBFloat16{{.isa = "neon_i8mm",
                                               .operands = DType::kBFloat16,
                                               .sums = DType::kFloat32,
                                               .lanes = kLanes,
                                               .tile_columns = kPanel,
                                               .macs_per_cycle = 3.75 * kMacsPerCycle,
                                               .max_depth = 2048,
                                               .multiply = paired_gemm},
                                              pair_rows,
                                              round_rows};

}  // namespace armops
