#include "ops/product/multiply.h"

#include "ops/product/blas.h"

namespace armops {
namespace {

// With the part of the epilogue that the kernel applies.
GemmArgs in_kernel(GemmArgs args, const Epilogue& epilogue) {
  args.clamp = epilogue.kernel_clamp();
  if (!epilogue.kernel_adds_residual()) args.addend = nullptr;
  return args;
}

// Applies the rest to the block that starts at that row and column.
void finish_block(const Kernels& kernels, const GemmKernel& kernel, const GemmArgs& whole, const GemmArgs& block,
                  Index row, Index column, const Epilogue& epilogue, Index first_channel) {
  if (!epilogue.needs_finish()) return;
  const std::byte* residual = static_cast<const std::byte*>(whole.addend);
  if (residual) residual += (row * whole.addend_stride + column) * size_of(kernel.sums);
  epilogue.finish(kernels, {static_cast<std::byte*>(block.c), kernel.sums, block.c_stride, block.rows, block.columns,
                            first_channel + column, residual, whole.addend_stride});
}

template <class Take>
void multiply_and_finish(const Kernels& kernels, const GemmKernel& kernel, const GemmArgs& whole, const Blocks& blocks,
                         const Epilogue& epilogue, Index first_channel, Take take) {
  const auto finish = [&](const GemmArgs& block, Index row, Index column) {
    finish_block(kernels, kernel, whole, block, row, column, epilogue, first_channel);
  };
  multiply_in_blocks(kernel, in_kernel(whole, epilogue), blocks, [](GemmArgs&, Index, Index) {}, take, finish);
}

// Points a block, which has those rows of b from that column on, at its own 16-bit panels and at the next block's.
GemmArgs on_panels(GemmArgs block, const Matrix& panels, const GemmArgs& whole, Index column, Range depth) {
  block.b = offset(panels, column / kPanel, depth.begin * kPanel).data;
  if (depth.end < whole.segments * whole.depth) {
    block.next_b = offset(panels, column / kPanel, depth.end * kPanel).data;
  } else if (column + block.columns < whole.columns) {
    block.next_b = offset(panels, (column + block.columns) / kPanel, 0).data;
  }
  return block;
}

// What the kernel should prefetch while it multiplies a widened block. It can only fetch a run of adjacent bytes, as
// many as that block has, so the panels take turns. After its last turn, each gives way to the next block's.
const void* upcoming_weights(const Matrix& panels, const GemmArgs& whole, Index column, Index columns, Range depth,
                             Index block_depth) {
  const Index count = ceil_div(columns, kPanel), panel = column / kPanel + depth.begin / block_depth % count;
  if (depth.begin + count * block_depth < whole.segments * whole.depth)
    return offset(panels, panel, depth.begin * kPanel).data;
  return (panel + count) * kPanel < whole.columns ? offset(panels, panel + count, 0).data : nullptr;
}

}  // namespace

void multiply(const Kernels& kernels, const GemmKernel& kernel, const GemmArgs& whole, const Epilogue& epilogue,
              Index first_channel) {
  const bool takes_blas = &kernel == &kernels.single->gemm && blas_takes(whole);
  if (!takes_blas && Blocks::is_one(kernel, kernels.caches, whole)) {
    const GemmArgs args = in_kernel(whole, epilogue);
    kernel.multiply(args);
    return finish_block(kernels, kernel, whole, args, 0, 0, epilogue, first_channel);
  }
  const GemmKernel& chosen = takes_blas ? kBlasKernel : kernel;
  const Blocks blocks = takes_blas ? blas_blocks(whole) : Blocks(kernel, kernels.caches, whole);
  multiply_and_finish(kernels, chosen, whole, blocks, epilogue, first_channel,
                      [&](const GemmArgs& block, Index, Range) { chosen.multiply(block); });
}

void multiply_series(const Kernels& kernels, const GemmKernel& kernel, GemmArgs args, const GemmSeries& series) {
  args.clamp = kNoClamp;
  const auto is_one_block = [&] {
    const Blocks blocks(kernel, kernels.caches, args);
    return blocks.depth >= args.depth && blocks.segments == args.segments && blocks.columns >= args.columns &&
           !blocks.strip;
  };
  const bool takes_blas = &kernel == &kernels.single->gemm && blas_takes(args);
  if (kernel.multiply_series && !takes_blas && (Blocks::is_one(kernel, kernels.caches, args) || is_one_block()))
    return kernel.multiply_series(args, series);
  const Index size = size_of(kernel.sums);
  for (Index left = series.count; left > 0; --left) {
    multiply(kernels, kernel, args, {});
    args.a_offset += series.a_step;
    args.b = static_cast<const std::byte*>(args.b) + series.b_step * size;
    if (args.next_b) args.next_b = static_cast<const std::byte*>(args.next_b) + series.b_step * size;
    args.c = static_cast<std::byte*>(args.c) + series.c_step * size;
  }
}

void multiply_widened(const Kernels& kernels, const PanelLayout& weights, const GemmArgs& whole,
                      const Epilogue& epilogue, Index first_channel, std::byte* scratch) {
  GemmKernel kernel = kernels.single->gemm;
  const bool in_registers = weights.packing == Packing::kOwnType && whole.rows <= tuning::kRowsWidenedInRegisters;
  if (!in_registers) kernel.max_depth = tuning::kWidenedDepth;
  const Blocks blocks = Blocks(kernel, kernels.caches, whole).of_all_rows(whole, tuning::kWidenedColumns);
  GemmArgs without_b = whole;
  without_b.b = without_b.next_b = nullptr;
  const Matrix panels{static_cast<std::byte*>(const_cast<void*>(whole.b)), weights.type, whole.panel_stride, 1};
  if (in_registers) {
    const WideningKernels& widening = kernels_for<WideningKernels>(kernels.vectors);
    const auto chosen = weights.type == DType::kFloat16 ? widening.from_float16 : widening.from_bfloat16;
    const auto take = [&](const GemmArgs& block, Index column, Range depth) {
      chosen(on_panels(block, panels, whole, column, depth));
    };
    return multiply_and_finish(kernels, kernel, without_b, blocks, epilogue, first_channel, take);
  }
  const Index step = weights.packing == Packing::kFours ? kFour : 1;
  const auto take = [&](GemmArgs block, Index column, Range depth) {
    const Range rows{round_down(depth.begin, step), round_up(depth.end, step)};
    const Matrix from = offset(panels, column / kPanel, rows.begin * kPanel);
    const Matrix to{scratch, DType::kFloat32, length(rows) * kPanel, 1};
    const Index count = ceil_div(block.columns, kPanel);
    if (step == 1) kernels.movement->copy(from, to, count, to.row_stride);
    for (Index i = 0; step > 1 && i < count; ++i) {
      kernels_for<FoursKernels>(kernels.vectors)
          .widen(offset(from, i, 0).data, length(rows), reinterpret_cast<float*>(offset(to, i, 0).data));
    }
    block.b = offset(to, 0, (depth.begin - rows.begin) * kPanel).data;
    block.panel_stride = to.row_stride;
    block.next_b = upcoming_weights(panels, whole, column, block.columns, depth, blocks.depth * blocks.segments);
    kernel.multiply(block);
  };
  multiply_and_finish(kernels, kernel, without_b, blocks, epilogue, first_channel, take);
}

}  // namespace armops
