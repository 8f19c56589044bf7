// A GEMM kernel that calls a system's CBLAS, for the float32 products on which that is faster than ours.
#pragma once

#include "core/team.h"
#include "kernels/kernels.h"
#include "ops/product/blocks.h"

namespace armops {

// cblas_sgemm, with 32-bit integers.
using Sgemm = void(int order, int transpose_a, int transpose_b, int rows, int columns, int depth, float alpha,
                   const float* a, int a_stride, const float* b, int b_stride, float beta, float* c, int c_stride);

extern const GemmKernel kBlasKernel;

// Times `sgemm` beside the current kernel, and gives it the sizes that it wins: all that were timed, with `always`, and
// none if it is null. Returns whether there are any. No product may be running.
bool use_blas(Sgemm* sgemm, bool always);

// Whether this thread is to give it that float32 product.
bool blas_takes(const GemmArgs& whole);
Blocks blas_blocks(const GemmArgs& whole);

// What multiplies the tasks of that split, whose units are the panels of matrices of `columns` by `depth`.
const char* product_isa(const char* own, const Split& split, Index columns, Index depth);

}  // namespace armops
