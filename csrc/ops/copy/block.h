// Copies a block that is in cache, by whole vectors even if one of its sides is only a few values long.
#pragma once

#include "kernels/kernels.h"

namespace armops {

// As Movement::copy.
void copy_block(const Kernels& kernels, const Matrix& from, const Matrix& to, Index rows, Index columns);

}  // namespace armops
