// The tables that each instruction set's file defines. An extension of a set reuses the tables that it cannot improve.
#pragma once

#include "kernels/table.h"

namespace armops {

extern const Arithmetic kPortableSingle, kAvx2Single, kAvx512Single, kNeonSingle, kNeonHalf;
extern const Movement kPortableMovement, kAvx2Movement, kAvx512Movement, kNeonMovement;
extern const Int8Kernels kPortableInt8, kAvx2Int8, kAvx512Int8, kVnniInt8, kNeonInt8, kDotprodInt8, kI8mmInt8;

}  // namespace armops
