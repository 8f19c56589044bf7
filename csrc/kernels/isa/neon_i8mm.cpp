#include "kernels/simd/neon.h"
// The kernels are written over that header.
#include "kernels/int8/gemm_i8mm.h"
#include "kernels/int8/products.h"
#include "kernels/isa/exports.h"

namespace armops {

constinit const Int8Kernels kI8mmInt8 = [] {
  GemmKernel product = int8_gemm<SignedProduct>("neon_i8mm", 128, gemm_i8mm);
  product.pack_rows = pair_rows;
  product.pack_panels = pair_columns;
  return int8_table<SignedProduct>(product);
}();

}  // namespace armops
