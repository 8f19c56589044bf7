#pragma once

#include "kernels/blockwise/contract.h"
#include "kernels/kernels.h"

namespace armops {

const BlockwiseKernels& blockwise_kernels_for(const Kernels& kernels);

}  // namespace armops
