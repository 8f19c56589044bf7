#include "kernels/simd/narrow/avx512.h"
// The kernels are written over that header.
#include "kernels/blockwise/dot_x86.h"
#include "kernels/blockwise/isa/exports.h"

namespace armops {

constinit const BlockwiseKernels kAvx512Blockwise = blockwise_kernels<PairsDot<8>>("avx512", 50);

}  // namespace armops
