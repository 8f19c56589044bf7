// Convolution as one GEMM whose rows are read in place, through a table of pointers.
#pragma once

#include "ops/convolution/convolution.h"

namespace armops {

// Of a float layer.
DType direct_bias_type(const Kernels& kernels, const Convolution& conv);

// Some output pixels and panels, on this thread: no more pixels than a task of its split has.
void run_direct_block(const Kernels& kernels, const Convolution& conv, Range pixels, Range panels, std::byte* scratch);

// The bare sums of scattered pixels of a float layer, for some columns of one group, as dense rows of the output's
// type. No run is longer than kTileRows.
void sum_directly(const Kernels& kernels, const Convolution& conv, std::span<const Range> runs, Index group,
                  Range columns, std::byte* sums, std::byte* scratch);

}  // namespace armops
