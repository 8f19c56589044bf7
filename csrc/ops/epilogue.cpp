#include "ops/epilogue.h"

#include "ops/copy/widened.h"

namespace armops {

namespace {

void finish_in_float32(const Movement& movement, const FinishArgs& args, DType type, DType addend_type) {
  constexpr Index kBlock = 1024;
  float values[kBlock], addends[kBlock];
  const Index width = lesser(args.columns, kBlock), height = kBlock / width;
  for (Index row = 0; row < args.rows; row += height) {
    for (Index column = 0; column < args.columns; column += width) {
      const Index rows = lesser(height, args.rows - row), columns = lesser(width, args.columns - column);
      const auto part = [&](const void* data, DType its_type, Index stride) {
        return offset({static_cast<std::byte*>(const_cast<void*>(data)), its_type, stride, 1}, row, column);
      };
      const Matrix own = part(args.data, type, args.stride), wide = as_float32(movement, own, rows, columns, values);
      const Matrix addend =
          args.addend ? as_float32(movement, part(args.addend, addend_type, args.addend_stride), rows, columns, addends)
                      : Matrix{};
      movement.finish({wide.data, wide.row_stride, rows, columns, args.activation, addend.data, addend.row_stride,
                       args.alpha, args.beta, args.adds_last, args.slopes ? args.slopes + column : nullptr});
      if (type != DType::kFloat32) movement.copy(wide, own, rows, columns);
    }
  }
}

}  // namespace

void Epilogue::finish(const Kernels& kernels, const OutputBlock& block) const {
  if (!needs_finish()) return;
  Epilogue rest = *this;
  if (is_clamp(activation)) rest.activation = {};
  OutputBlock pending = block;
  if (kernel_adds_residual()) pending.residual = nullptr;
  rest.apply(kernels, pending);
}

void Epilogue::apply(const Kernels& kernels, const OutputBlock& block) const {
  const FinishArgs args{.data = block.data,
                        .stride = block.stride,
                        .rows = block.rows,
                        .columns = block.columns,
                        .activation = activation,
                        .addend = block.residual,
                        .addend_stride = block.residual_stride,
                        .alpha = alpha,
                        .beta = beta,
                        .adds_last = residual_last,
                        .slopes = slopes ? slopes + block.first_channel : nullptr};
  const DType residual_type = block.residual ? block.residual_type.value_or(block.type) : block.type;
  if (block.type == residual_type) {
    if (block.type == DType::kFloat32) return kernels.movement->finish(args);
    const HalfFinish* half = half_kernels_for<HalfFinish>(kernels);
    if (half && block.type == DType::kFloat16 && half->finish(args)) return;
  }
  finish_in_float32(*kernels.movement, args, block.type, residual_type);
}

}  // namespace armops
