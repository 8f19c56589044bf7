#include "simd/portable.h"

#include "isa/exports.h"
#include "kernels/tables.h"

namespace armops {

constinit const Arithmetic kPortableSingle = arithmetic_table<F32>("portable", 4);
constinit const Movement kPortableMovement = movement_table();
constinit const Int8Kernels kPortableInt8 = widening_int8_table<PairProduct<>>("portable", 2);

}  // namespace armops
