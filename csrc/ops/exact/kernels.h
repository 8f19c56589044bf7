#pragma once

#include "kernels/contract.h"

namespace armops {

struct CastKernels {
  // Between any two of float32, int64, int32, int8, uint8 and bool. A float becomes int64 on its way to a narrower
  // whole number, and one that int64 cannot hold, or a NaN, gives its lowest value.
  void (*cast)(const void* from, DType from_type, void* to, DType to_type, Index count);
};

}  // namespace armops
