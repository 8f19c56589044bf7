#include "kernels/simd/narrow/avx2.h"
// The kernels are written over that header.
#include "kernels/int8/widening.h"
#include "kernels/isa/exports.h"

namespace armops {

constinit const Int8Kernels kAvx2Int8 = widening_int8_kernels("avx2", 24);

}  // namespace armops
