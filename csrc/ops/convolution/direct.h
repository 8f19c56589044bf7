// Convolution as one GEMM whose rows are read in place, through a table of pointers.
#pragma once

#include "ops/convolution/convolution.h"

namespace armops {

// Of a float layer.
DType direct_bias_type(const Kernels& kernels, const Convolution& conv);

// Some output pixels and panels, on this thread: as many pixels as a task of its split, or as a tile has rows.
void run_direct_block(const Kernels& kernels, const Convolution& conv, Range pixels, Range panels, std::byte* scratch);

}  // namespace armops
