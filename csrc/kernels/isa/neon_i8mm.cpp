#include "kernels/simd/narrow/neon.h"
// The kernels are written over that header.
#include "kernels/int8/products.h"
#include "kernels/int8/tile_dotprod.h"
#include "kernels/int8/tile_i8mm.h"
#include "kernels/isa/exports.h"

namespace armops {
namespace {

constexpr Int8Packing kPairing{Int8Gemm<MatrixTile, 6, 4>::tiles(), 1, 2, 10, pair_rows, pair_columns};

}  // namespace

constinit const Int8Kernels kI8mmInt8 =
    int8_kernels<QuadProduct>("neon_i8mm", 128, Int8Gemm<LaneTile, 6, 4>::tiles<false>(), &kPairing);

}  // namespace armops
