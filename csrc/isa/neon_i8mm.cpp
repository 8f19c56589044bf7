#include "simd/neon.h"
// The kernels are written over that header.
#include "isa/exports.h"
#include "kernels/gemm_i8mm.h"
#include "kernels/tables.h"

namespace armops {

constinit const Int8Kernels kI8mmInt8 =
    int8_table<SignedProduct>("neon_i8mm", 128, {gemm_i8mm, 1, pair_rows, pair_columns});

}  // namespace armops
