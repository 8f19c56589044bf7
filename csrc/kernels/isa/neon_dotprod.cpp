// ARMv8.2 with 8-bit dot products.
#include "kernels/simd/narrow/neon.h"
// The kernels are written over that header.
#include "kernels/int8/products.h"
#include "kernels/int8/tile_dotprod.h"
#include "kernels/isa/exports.h"

namespace armops {

constinit const Int8Kernels kDotprodInt8 =
    int8_kernels<QuadProduct>("neon_dotprod", 32, Int8Gemm<LaneTile, 6, 4>::tiles());

}  // namespace armops
