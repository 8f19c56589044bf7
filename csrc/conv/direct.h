// Convolution as one GEMM whose rows are read in place, through a table of pointers.
#pragma once

#include "conv/convolution.h"

namespace armops {

Split split_direct(const Convolution& conv, Index threads);
Index direct_scratch_bytes(const Kernels& kernels, const Convolution& conv);
void run_direct(const Kernels& kernels, const Convolution& conv, const Team& team);

// Some output pixels and panels, on this thread. A tile's row of pixels is never too many.
void run_direct_block(const Kernels& kernels, const Convolution& conv, Range pixels, Range panels, std::byte* scratch);

}  // namespace armops
