#include "simd/avx512.h"

#include "isa/exports.h"
#include "kernels/tables.h"

namespace armops {

constinit const Arithmetic kAvx512Single = arithmetic_table<F32>("avx512", 24);
constinit const Movement kAvx512Movement = movement_table();
constinit const Int8Kernels kAvx512Int8 = widening_int8_table<PairProduct<>>("avx512", 32);

}  // namespace armops
