#include "ops/epilogue.h"

namespace armops {

namespace {

void finish_halves(const Movement& movement, const FinishArgs& args) {
  constexpr Index kBlock = 1024;
  float values[kBlock], addends[kBlock];
  const Index width = lesser(args.columns, kBlock), height = kBlock / width;
  for (Index row = 0; row < args.rows; row += height) {
    for (Index column = 0; column < args.columns; column += width) {
      const Index rows = lesser(height, args.rows - row), columns = lesser(width, args.columns - column);
      const auto narrow = [&](const void* data, Index stride) {
        return offset({static_cast<std::byte*>(const_cast<void*>(data)), DType::kFloat16, stride, 1}, row, column);
      };
      const auto wide = [&](float* data) {
        return Matrix{reinterpret_cast<std::byte*>(data), DType::kFloat32, columns, 1};
      };
      movement.copy(narrow(args.data, args.stride), wide(values), rows, columns);
      if (args.addend) movement.copy(narrow(args.addend, args.addend_stride), wide(addends), rows, columns);
      movement.finish({values, columns, rows, columns, args.activation, args.addend ? addends : nullptr, columns,
                       args.alpha, args.beta, args.adds_last, args.slopes ? args.slopes + column : nullptr});
      movement.copy(wide(values), narrow(args.data, args.stride), rows, columns);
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
  block.type == DType::kFloat32 ? kernels.movement->finish(args) : finish_halves(*kernels.movement, args);
}

}  // namespace armops
