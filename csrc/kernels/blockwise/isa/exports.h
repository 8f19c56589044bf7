// The kernels for weights in blocks, one set for each of kernels/isa/exports.h's 8-bit ones.
#pragma once

#include "kernels/blockwise/contract.h"

namespace armops {

extern const BlockwiseKernels kPortableBlockwise, kAvx2Blockwise, kAvx512Blockwise, kVnniBlockwise, kNeonBlockwise,
    kDotprodBlockwise, kI8mmBlockwise;

}  // namespace armops
