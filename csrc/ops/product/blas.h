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

// How many times as fast a library is as our kernel.
struct BlasGains {
  double on_one_thread[std::size(tuning::kBlasSides)][std::size(tuning::kBlasRows)] = {};
  // Cores may share a matrix unit, which one of them can fill. More callers than this divide the gain among them.
  double full_speed_callers = 1;

  // `side` is the lesser of the columns and the depth.
  bool wins(Index rows, Index side, Index threads) const;
};

// Times `sgemm` beside the current kernel, on one thread and on `threads`, and gives it the products that it wins: all
// sizes that were timed, with `always`, and none if it is null. Returns whether there are any. No product may be
// running.
bool use_blas(Sgemm* sgemm, bool always, Index threads);

// Whether this thread is to give it that float32 product.
bool blas_takes(const GemmArgs& whole);
Blocks blas_blocks(const GemmArgs& whole);

// What multiplies the tasks of that split, whose units are the panels of matrices of `columns` by `depth`.
const char* product_isa(const char* own, const Split& split, Index threads, Index columns, Index depth);

}  // namespace armops
