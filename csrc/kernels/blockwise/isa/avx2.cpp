#include "kernels/simd/narrow/avx2.h"
// The kernels are written over that header.
#include "kernels/blockwise/dot_x86.h"
#include "kernels/blockwise/isa/exports.h"

namespace armops {

constinit const BlockwiseKernels kAvx2Blockwise = blockwise_kernels<PairsDot<4>>("avx2", 40);

}  // namespace armops
