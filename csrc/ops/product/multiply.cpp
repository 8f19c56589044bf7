#include "ops/product/multiply.h"

#include "ops/product/blas.h"

namespace armops {

void multiply(const Kernels& kernels, const GemmKernel& kernel, const GemmArgs& whole, const Epilogue& epilogue,
              Index first_channel) {
  GemmArgs args = whole;
  args.clamp = epilogue.kernel_clamp();
  if (!epilogue.kernel_adds_residual()) args.addend = nullptr;
  const auto finish = [&](const GemmArgs& block, Index row, Index column) {
    if (!epilogue.needs_finish()) return;
    const std::byte* residual = static_cast<const std::byte*>(whole.addend);
    if (residual) residual += (row * whole.addend_stride + column) * size_of(kernel.sums);
    epilogue.finish(kernels, {static_cast<std::byte*>(block.c), kernel.sums, block.c_stride, block.rows, block.columns,
                              first_channel + column, residual, whole.addend_stride});
  };
  const bool takes_blas = &kernel == &kernels.single->gemm && blas_takes(args);
  const GemmKernel& chosen = takes_blas ? kBlasKernel : kernel;
  multiply_in_blocks(
      chosen, args, takes_blas ? blas_blocks(args) : Blocks(kernel, kernels.caches, args),
      [](GemmArgs&, Index, Index) {}, finish);
}

}  // namespace armops
