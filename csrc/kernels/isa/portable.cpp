#include "kernels/simd/narrow/portable.h"
// The kernels are written over that header.
#include "kernels/int8/widening.h"
#include "kernels/isa/exports.h"

namespace armops {

constinit const Int8Kernels kPortableInt8 = widening_int8_kernels<false>("portable", 2);

}  // namespace armops
