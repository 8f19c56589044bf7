#include "elementwise/finish.h"

namespace armops {

void finish(const Kernels& kernels, DType type, const FinishArgs& args) {
  const Movement& movement = *kernels.movement;
  if (type == DType::kFloat32) return movement.finish(args);
  constexpr Index kBlock = 1024;
  float values[kBlock], addends[kBlock];
  const Index width = lesser(args.columns, kBlock), height = kBlock / width;
  for (Index row = 0; row < args.rows; row += height) {
    for (Index column = 0; column < args.columns; column += width) {
      const Index rows = lesser(height, args.rows - row), columns = lesser(width, args.columns - column);
      const auto narrow = [&](const void* data, Index stride) {
        return offset({static_cast<std::byte*>(const_cast<void*>(data)), type, stride, 1}, row, column);
      };
      const auto wide = [&](float* data) {
        return Matrix{reinterpret_cast<std::byte*>(data), DType::kFloat32, columns, 1};
      };
      movement.copy(narrow(args.data, args.stride), wide(values), rows, columns);
      if (args.addend) movement.copy(narrow(args.addend, args.addend_stride), wide(addends), rows, columns);
      movement.finish({values, columns, rows, columns, args.activation, args.addend ? addends : nullptr, columns,
                       args.alpha, args.beta});
      movement.copy(wide(values), narrow(args.data, args.stride), rows, columns);
    }
  }
}

}  // namespace armops
