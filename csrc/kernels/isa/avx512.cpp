#include "kernels/simd/narrow/avx512.h"
// The kernels are written over that header.
#include "kernels/int8/widening.h"
#include "kernels/isa/exports.h"

namespace armops {

constinit const Int8Kernels kAvx512Int8 = widening_int8_kernels("avx512", 32);

}  // namespace armops
