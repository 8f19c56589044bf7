// The 8-bit and bfloat16 kernels, which differ between instruction sets that share their float vectors.
#pragma once

#include "kernels/int8/contract.h"
#include "kernels/precision/contract.h"

namespace armops {

extern const Int8Kernels kPortableInt8, kAvx2Int8, kAvx512Int8, kVnniInt8, kNeonInt8, kDotprodInt8, kI8mmInt8;
extern const BFloat16Kernels kNeonBFloat16;

}  // namespace armops
