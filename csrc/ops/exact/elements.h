// Tensors of any type and strides, read as runs of adjacent values of the type that is wanted.
#pragma once

#include "ops/op.h"

namespace armops {

// A few tiles stay in L1.
constexpr Index kTileBytes = 8 * kKiB, kExactTile = kTileBytes / sizeof(int64_t);

template <class Visit>
void for_each_tile(Range range, Index tile, Visit visit) {
  for (Index first = range.begin; first < range.end; first += tile)
    visit(Range{first, lesser(range.end, first + tile)});
}

template <class T>
constexpr DType kTypeOf = std::is_same_v<T, float> ? DType::kFloat32 : DType::kInt64;

Walk walk_over(Integers sizes, Integers strides);

// A tensor's elements, numbered in the order of a walk.
struct Elements {
  Slot slot = kNoSlot;
  DType type = {};
  Walk walk;

  Elements() = default;
  Elements(const Tensor& tensor, const Walk& walk) : slot(tensor.slot), type(tensor.type), walk(walk) {}
  explicit Elements(const Tensor& tensor) : Elements(tensor, walk_over(tensor.sizes, tensor.strides)) {}

  bool is_one_value() const { return walk.is_linear() && walk.inner_stride() == 0; }

  // `as` is any type but a 16-bit float.
  void read(const Kernels& kernels, const Operands& operands, Range range, DType as, void* values) const;
  // Those elements, where they lie if they are adjacent and of that type, and otherwise in `buffer`.
  const void* fetch(const Kernels& kernels, const Operands& operands, Range range, DType as, void* buffer) const;
  // As floats or as int64.
  template <class T>
  const T* fetch(const Kernels& kernels, const Operands& operands, Range range, T* buffer) const {
    return static_cast<const T*>(fetch(kernels, operands, range, kTypeOf<T>, buffer));
  }

 private:
  const std::byte* in_place(const Operands& operands, Range range) const;
  // As they are stored, but 16-bit floats as float32.
  void gather(const Kernels& kernels, const Operands& operands, Range range, std::byte* values) const;
};

// Into those elements of a dense output. A 16-bit float is written only from float32.
void write_elements(const Kernels& kernels, const void* values, DType their_type, Range range, std::byte* output,
                    DType type);

}  // namespace armops
