#include "kernels/simd/narrow/neon.h"
// The kernels are written over that header.
#include "kernels/blockwise/dot_neon.h"
#include "kernels/blockwise/isa/exports.h"

namespace armops {
namespace {

// Each product of a word has a 16-bit lane for the whole block.
struct WideningDot : NeonDot {
  struct Sum {
    I16 low, high;
  };
  static constexpr int kVectors = 2;
  static constexpr bool kSumsIn16Bits = true;

  ARMOPS_INLINE static Sum start(int32_t) { return {I16{}, I16{}}; }
  template <int Word>
  ARMOPS_INLINE static Sum add(Sum sum, I8 weights, const int8_t* levels) {
    asm volatile("smlal %0.8h, %2.8b, %3.8b\n\tsmlal2 %1.8h, %2.16b, %3.16b"
                 : "+&w"(sum.low), "+w"(sum.high)
                 : "w"(weights), "w"(repeated<Word>(levels)));
    return sum;
  }
  ARMOPS_INLINE static F32 scaled(Sum sum, F32 scale) {
    return to_float(vpaddlq_s16(vpaddq_s16(sum.low, sum.high))) * scale;
  }
};

}  // namespace

constinit const BlockwiseKernels kNeonBlockwise = blockwise_kernels<WideningDot>("neon", 8);

}  // namespace armops
