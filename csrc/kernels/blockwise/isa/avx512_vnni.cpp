#include "kernels/simd/narrow/avx512.h"
// The kernels are written over that header.
#include "kernels/blockwise/dot_x86.h"
#include "kernels/blockwise/isa/exports.h"

namespace armops {
namespace {

struct VnniDot : PairsDot<8> {
  static constexpr bool kSumsIn16Bits = false;
  using Scale = F32;

  template <int Word>
  ARMOPS_INLINE static I32 add(I32 sum, I8 weights, const int8_t* levels) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(repeated<Word>(levels)));
    return sum;
  }
  ARMOPS_INLINE static F32 scale(I32 scales) { return to_float(scales); }
  ARMOPS_INLINE static F32 scaled(I32 sum, F32 scale) { return to_float(sum) * scale; }
};

}  // namespace

constinit const BlockwiseKernels kVnniBlockwise = blockwise_kernels<VnniDot>("avx512_vnni", 80);

}  // namespace armops
