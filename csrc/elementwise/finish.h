#pragma once

#include "kernels/table.h"

namespace armops {

// Movement::finish, on float32 or float16 values and addends.
void finish(const Kernels& kernels, DType type, const FinishArgs& args);

}  // namespace armops
