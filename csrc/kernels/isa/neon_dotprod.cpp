// ARMv8.2 with 8-bit dot products.
#include "kernels/simd/neon.h"
// The kernels are written over that header.
#include "kernels/int8/products.h"
#include "kernels/isa/exports.h"

namespace armops {
namespace {

struct DotProduct : SignedProduct {
  template <int Lane>
  ARMOPS_INLINE static I32 add_lane_product(I32 a, I32 b, I32 sum) {
    asm("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sum) : "w"(b), "w"(a), "i"(Lane));
    return sum;
  }
  ARMOPS_INLINE static I32 add_product(I32 a, I32 b, I32 sum) { return add_quads(sum, a, b); }
};

}  // namespace

constinit const Int8Kernels kDotprodInt8 =
    int8_table<DotProduct>(int8_gemm<DotProduct>("neon_dotprod", 32, gemm<DotProduct>));

}  // namespace armops
