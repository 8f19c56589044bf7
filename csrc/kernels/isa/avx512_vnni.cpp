#include "kernels/simd/narrow/avx512.h"
// The kernels are written over that header.
#include "kernels/int8/products.h"
#include "kernels/isa/exports.h"

namespace armops {
namespace {

struct VnniProduct : QuadProduct {
  static constexpr DType kInputType = DType::kUInt8;
  ARMOPS_INLINE static I32 add(I32 sum, I32 inputs, I32 weights) {
    // With the intrinsic, GCC 12 copies every sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
    return sum;
  }
};

}  // namespace

constinit const Int8Kernels kVnniInt8 =
    int8_kernels<VnniProduct>("avx512_vnni", 96, BroadcastGemm<VnniProduct, 6>::tiles());

}  // namespace armops
