#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/precision/contract.h"
#include "kernels/precision/widening.h"

namespace armops {
namespace {

void group(void* panel, Index depth) {
  using Eight = uint16_t __attribute__((vector_size(16)));
  for (Eight* four = static_cast<Eight*>(panel); depth > 0; depth -= kFour, four += 8) {
    Eight rows[kFour][2];
    ARMOPS_UNROLL for (int i = 0; i < 8; ++i) rows[i / 2][i % 2] = load<Eight>(four + i);
    unroll<4>([&](auto i) ARMOPS_LAMBDA {
      constexpr int kSide = decltype(i)::value / 2, kHalf = decltype(i)::value % 2;
      const Eight even = zip<kHalf>(rows[0][kSide], rows[2][kSide]), odd = zip<kHalf>(rows[1][kSide], rows[3][kSide]);
      store(four + 2 * i, zip<0>(even, odd));
      store(four + 2 * i + 1, zip<1>(even, odd));
    });
  }
}

void widen_fours(const void* panel, Index depth, float* plain) {
  for (const U32* words = static_cast<const U32*>(panel); depth > 0; depth -= kFour, plain += kFour * kPanel) {
    ARMOPS_UNROLL for (int column = 0; column < kPanel; column += kLanes, words += 2) {
      const U32 left = load<U32>(words), right = load<U32>(words + 1);
      const U32 pairs[] = {unzip<0>(left, right), unzip<1>(left, right)};
      ARMOPS_UNROLL for (int i = 0; i < 2; ++i) {
        store(plain + 2 * i * kPanel + column, pairs[i] << 16);
        store(plain + (2 * i + 1) * kPanel + column, pairs[i] & 0xffff0000);
      }
    }
  }
}

}  // namespace

ARMOPS_EXPORT(FoursKernels, (FoursKernels{group, widen_fours}))
ARMOPS_EXPORT(WideningKernels, (WideningKernels{widening_gemm<Float16>, widening_gemm<BFloat16>}))

}  // namespace armops
