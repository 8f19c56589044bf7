// Convolution as one GEMM whose rows are read in place, through pointers.
#pragma once

#include "ops/convolution/algorithms.h"

namespace armops {

// pointers[i] = first + i * step.
void point_evenly(const void** pointers, Index count, const std::byte* first, Index step);

// What a layer asks of its product, and the product of a float layer whose taps lie in panels.
ProductRequest product_request(const ConvArgs& conv);
std::unique_ptr<Product> make_float_product(const Kernels& kernels, const ConvArgs& conv);

// Some output pixels and panels, on this thread: no more pixels than a task of its split has.
void run_direct_block(const ConvArgs& conv, Range pixels, Range panels, std::byte* scratch);

// The bare sums of scattered pixels of a float layer, for some columns of one group, as dense rows of the output's
// type. No run is longer than kTileRows.
void sum_directly(const ConvArgs& conv, std::span<const Range> runs, Index group, Range columns, std::byte* sums,
                  std::byte* scratch);

}  // namespace armops
