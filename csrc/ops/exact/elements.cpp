#include "ops/exact/elements.h"

#include "ops/copy/kernels.h"
#include "ops/exact/kernels.h"

namespace armops {

Walk walk_over(Integers sizes, Integers strides) {
  Walk walk;
  for (size_t dim = 0; dim < sizes.size(); ++dim) walk.add(sizes[dim], strides[dim]);
  return walk;
}

// Null unless they are adjacent.
const std::byte* Elements::in_place(const Operands& operands, Range range) const {
  return walk.is_linear() && walk.inner_stride() == 1 ? operands[slot] + range.begin * stored_size_of(type) : nullptr;
}

void Elements::gather(const Kernels& kernels, const Operands& operands, Range range, std::byte* values) const {
  const Index size = stored_size_of(type), down = walk.row_stride(), across = walk.inner_stride();
  walk.for_each_block(range, [&](Index rows, Index columns, Index first) {
    std::byte* from = operands[slot] + first * size;
    if (is_16bit_float(type)) {
      kernels.movement->copy({from, type, down, across}, {values, DType::kFloat32, columns, 1}, rows, columns);
      values += rows * columns * sizeof(float);
    } else {
      kernels_for<StreamKernels>(kernels.vectors).rows({from, down, across, values, columns, rows, columns, size});
      values += rows * columns * size;
    }
  });
}

void Elements::read(const Kernels& kernels, const Operands& operands, Range range, DType as, void* values) const {
  const DType gathered_type = is_16bit_float(type) ? DType::kFloat32 : type;
  std::byte* to = static_cast<std::byte*>(values);
  if (as == gathered_type) return gather(kernels, operands, range, to);
  const auto cast = kernels_for<CastKernels>(kernels.vectors).cast;
  if (const std::byte* own = in_place(operands, range); own && type == gathered_type)
    return cast(own, type, to, as, length(range));
  for_each_tile(range, kTileBytes / stored_size_of(gathered_type), [&](Range tile) {
    alignas(kCacheLine) std::byte gathered[kTileBytes];
    gather(kernels, operands, tile, gathered);
    cast(gathered, gathered_type, to + (tile.begin - range.begin) * stored_size_of(as), as, length(tile));
  });
}

const void* Elements::fetch(const Kernels& kernels, const Operands& operands, Range range, DType as,
                            void* buffer) const {
  if (const std::byte* own = in_place(operands, range); own && type == as) return own;
  read(kernels, operands, range, as, buffer);
  return buffer;
}

void write_elements(const Kernels& kernels, const void* values, DType their_type, Range range, std::byte* output,
                    DType type) {
  std::byte* to = output + range.begin * stored_size_of(type);
  if (!is_16bit_float(type))
    return kernels_for<CastKernels>(kernels.vectors).cast(values, their_type, to, type, length(range));
  const Matrix from{static_cast<std::byte*>(const_cast<void*>(values)), DType::kFloat32, 0, 1};
  kernels.movement->copy(from, {to, type, 0, 1}, 1, length(range));
}

}  // namespace armops
