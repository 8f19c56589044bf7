#pragma once

#include "core/arithmetic.h"

namespace armops {

// The numbers of c10::ScalarType. Prepared weights store them.
enum class DType : int32_t {
  kUInt8 = 0,
  kInt8 = 1,
  kInt16 = 2,
  kInt32 = 3,
  kInt64 = 4,
  kFloat16 = 5,
  kFloat32 = 6,
  kFloat64 = 7,
  kComplex64 = 9,
  kComplex128 = 10,
  kBool = 11,
  kBFloat16 = 15,
  kUInt32 = 28,
};

static constexpr bool is_8bit(DType type) { return type == DType::kUInt8 || type == DType::kInt8; }
static constexpr bool is_16bit_float(DType type) { return type == DType::kFloat16 || type == DType::kBFloat16; }
static constexpr bool is_float(DType type) { return type == DType::kFloat32 || is_16bit_float(type); }

// For the types that the operators compute in.
static constexpr Index size_of(DType type) { return is_8bit(type) ? 1 : is_16bit_float(type) ? 2 : 4; }
// For those that are only moved or looked up, too. Zero for a type that we do not know.
static constexpr Index stored_size_of(DType type) {
  if (is_float(type) || is_8bit(type) || type == DType::kInt32 || type == DType::kUInt32) return size_of(type);
  return type == DType::kBool ? 1 : type == DType::kInt64 ? 8 : 0;
}
static constexpr int32_t lowest_8bit(DType type) { return type == DType::kUInt8 ? 0 : -128; }

// Strides count elements.
struct Matrix {
  std::byte* data;
  DType type;
  Index row_stride, column_stride;
};

static constexpr Matrix offset(const Matrix& matrix, Index row, Index column) {
  const Index elements = row * matrix.row_stride + column * matrix.column_stride;
  return {matrix.data + elements * size_of(matrix.type), matrix.type, matrix.row_stride, matrix.column_stride};
}

}  // namespace armops
