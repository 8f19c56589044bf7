#include "kernels/simd/avx512.h"
// The kernels are written over that header.
#include "kernels/int8/products.h"
#include "kernels/isa/exports.h"

namespace armops {

constinit const Int8Kernels kAvx512Int8 = widening_int8_table<PairProduct<>>("avx512", 32);

}  // namespace armops
