#include "core/error.h"

namespace armops {

std::ostream& operator<<(std::ostream& stream, DType type) {
  constexpr std::pair<DType, const char*> kNames[] = {
      {DType::kUInt8, "uint8"},     {DType::kInt8, "int8"},           {DType::kInt16, "int16"},
      {DType::kInt32, "int32"},     {DType::kInt64, "int64"},         {DType::kFloat16, "float16"},
      {DType::kFloat32, "float32"}, {DType::kFloat64, "float64"},     {DType::kBFloat16, "bfloat16"},
      {DType::kBool, "bool"},       {DType::kComplex64, "complex64"}, {DType::kComplex128, "complex128"},
      {DType::kUInt32, "uint32"},
  };
  for (const auto& [known, name] : kNames) {
    if (type == known) return stream << name;
  }
  return stream << "of an unsupported type";
}

std::ostream& operator<<(std::ostream& stream, Integers values) {
  stream << '[';
  for (size_t i = 0; i < values.size(); ++i) stream << (i ? ", " : "") << values[i];
  return stream << ']';
}

Index checked_product(const char* what, Integers factors) {
  Index nonzero = 1;
  bool empty = false;
  for (const Index factor : factors) {
    empty |= factor == 0;
    const bool overflows = __builtin_mul_overflow(nonzero, greater(factor, 1), &nonzero);
    require(!overflows && nonzero <= Index{1} << 52, what, " would have the sizes ", factors,
            ", which is too large; their product must be at most 2^52");
  }
  return empty ? 0 : nonzero;
}

}  // namespace armops
