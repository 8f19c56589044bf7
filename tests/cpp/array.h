// Tensors in guarded memory.
#pragma once

#include <memory>
#include <vector>

#include "core/tensor.h"
#include "guarded.h"

namespace armops::test {

using Shape = std::vector<Index>;
using Values = std::vector<double>;  // In row-major order, whatever the strides.

Index count_of(const Shape& shape);

// Copies share their memory. A default one stands for an absent argument.
struct Array {
  DType type = DType::kFloat32;
  Shape sizes, strides;
  std::shared_ptr<Guarded> memory;

  // The memory ends with the last element. Gaps, like elements not yet written, hold 0xff.
  static Array allocate(DType type, Shape sizes, Shape strides);
  // Read-only, in a random layout, with the values cut to the type's precision.
  static Array of(DType type, const Shape& sizes, const Values& values);
  // Floats are normal with that deviation, 8-bit values cover their range, and int32 values are biases.
  static Array random(DType type, const Shape& sizes, double deviation = 1);

  // The same values in another type.
  Array as(DType other) const { return *this ? of(other, sizes, values()) : Array{}; }

  explicit operator bool() const { return bool(memory); }
  Tensor tensor() const { return {bool(memory), memory ? memory->data() : nullptr, type, sizes, strides}; }
  Values values() const;
  // Fails if anything was written between the elements.
  void check_gaps() const;
};

// Repeats values along the dimensions that `from` lacks or has only one of.
Values broadcast(const Values& values, const Shape& from, const Shape& to);

}  // namespace armops::test
