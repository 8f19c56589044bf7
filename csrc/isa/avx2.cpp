#include "simd/avx2.h"

#include "isa/exports.h"
#include "kernels/tables.h"

namespace armops {

constinit const Arithmetic kAvx2Single = arithmetic_table<F32>("avx2", 16);
constinit const Movement kAvx2Movement = movement_table();
constinit const Int8Kernels kAvx2Int8 = widening_int8_table<PairProduct<>>("avx2", 24);

}  // namespace armops
