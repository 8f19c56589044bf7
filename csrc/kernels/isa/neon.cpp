#include "kernels/simd/narrow/neon.h"
// The kernels are written over that header.
#include "kernels/int8/products.h"
#include "kernels/isa/exports.h"

namespace armops {
namespace {

// Each product fits 16 bits, and pairs of them are added straight into the sums. So each column has two lanes.
struct PairwiseProduct : QuadProduct {
  struct Sum {
    I32 first, second;
  };
  ARMOPS_INLINE static Sum start(I32 sums) { return {zip<0>(sums, I32{}), zip<1>(sums, I32{})}; }
  ARMOPS_INLINE static I32 total(const Sum& sum) { return vpaddq_s32(sum.first, sum.second); }
  ARMOPS_INLINE static Sum add(Sum sum, I32 inputs, I32 weights) {
    // With the intrinsics, GCC 12 computes many products ahead, and spills the sums.
    I32 low, high;
    asm("smull %2.8h, %4.8b, %5.8b\n\tsmull2 %3.8h, %4.16b, %5.16b\n\tsadalp %0.4s, %2.8h\n\tsadalp %1.4s, %3.8h"
        : "+w"(sum.first), "+w"(sum.second), "=&w"(low), "=&w"(high)
        : "w"(inputs), "w"(weights));
    return sum;
  }
};

}  // namespace

constinit const Int8Kernels kNeonInt8 =
    int8_kernels<QuadProduct>("neon", 8, BroadcastGemm<PairwiseProduct, 3>::tiles());

}  // namespace armops
