#pragma once

#include "kernels/table.h"

namespace armops {

// The whole of a floating-point product, on one thread, in blocks that suit the caches.
// The activation replaces the clamp in `whole`.
void multiply(const Kernels& kernels, const Arithmetic& arithmetic, const GemmArgs& whole,
              const Activation& activation);

}  // namespace armops
