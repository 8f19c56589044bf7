// What masks and indices are made with: comparisons, selection, casts and the arithmetic of whole numbers.
#include <cmath>

#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/exact.h"
#include "ops/list.h"
#include "ops/logic/operations.h"

namespace armops {
namespace {

constexpr Index kMaxOperands = 3;

Index operands_of(Logic operation) { return operation < Logic::kWhere ? 1 : operation == Logic::kWhere ? 3 : 2; }

bool compares(Logic operation) { return operation >= Logic::kEqual && operation <= Logic::kAtMost; }

int64_t floor_quotient(int64_t x, int64_t y) {
  if (y == 0 || y == -1) return int64_t(uint64_t(x) * uint64_t(y));
  return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

template <class T>
void combine_whole(Logic operation, const T* xs, const T* ys, T* results, Index count) {
  using Bits = std::make_unsigned_t<T>;
  const auto map = [&](auto function) { map_values(results, count, function, xs, ys); };
  switch (operation) {
    using enum Logic;
    case kAnd:
      return map([](T x, T y) { return T(x & y); });
    case kOr:
      return map([](T x, T y) { return T(x | y); });
    case kXor:
      return map([](T x, T y) { return T(x ^ y); });
    case kAdd:
      return map([](Bits x, Bits y) { return T(x + y); });
    case kSubtract:
      return map([](Bits x, Bits y) { return T(x - y); });
    case kMultiply:
      return map([](Bits x, Bits y) { return T(x * y); });
    case kMinimum:
      return map([](T x, T y) { return x < y ? x : y; });
    case kMaximum:
      return map([](T x, T y) { return x < y ? y : x; });
    case kFloorDivide:
      return map([](T x, T y) { return T(floor_quotient(x, y)); });
    default:
      return map([](T x, T y) { return y ? T(Bits(x) - Bits(floor_quotient(x, y)) * Bits(y)) : T{}; });
  }
}

template <class T>
T magnitude_of(T value) {
  if constexpr (std::is_same_v<T, float>) return std::abs(value);
  return std::is_signed_v<T> && int64_t(value) < 0 ? T(0 - uint64_t(value)) : value;
}

template <class T>
void compare(Logic operation, const T* xs, const T* ys, uint8_t* flags, Index count) {
  const auto map = [&](auto test) { map_values(flags, count, test, xs, ys); };
  if (operation == Logic::kEqual) return map(std::equal_to<T>());
  if (operation == Logic::kUnequal) return map(std::not_equal_to<T>());
  operation == Logic::kLess ? map(std::less<T>()) : map(std::less_equal<T>());
}

template <class T>
void combine(Logic operation, const T* xs, const T* ys, const T* zs, T* results, Index count) {
  switch (operation) {
    using enum Logic;
    case kIsInfinite:
      return map_values(results, count, [](T x) { return std::abs(float(x)) == kInfinity ? T{1} : T{0}; }, xs);
    case kMagnitude:
      return map_values(results, count, [](T x) { return magnitude_of(x); }, xs);
    case kWhere:
      return map_values(results, count, [](T x, T y, T z) { return x != 0 ? y : z; }, xs, ys, zs);
    default:
      if constexpr (!std::is_same_v<T, float>) combine_whole(operation, xs, ys, results, count);
  }
}

class LogicOp final : public ExactOp {
 public:
  LogicOp(const std::vector<Tensor>& tensors, Index operation, Index dtype, const Context& context)
      : ExactOp("elementwise", context), operation_(Logic(operation)) {
    check_range("operation", operation, 0, Index(Logic::kCount) - 1);
    require(Index(tensors.size()) == operands_of(operation_), "tensors has ", tensors.size(),
            " items; for this operation it must have ", operands_of(operation_));
    type = type_with_code(dtype);
    require(!compares(operation_) || type == DType::kBool, "dtype is ", dtype,
            "; for a comparison it must be the code of bool");
    has_floats_ = is_float(type), has_only_flags_ = type == DType::kBool;
    for (const Tensor& tensor : tensors) {
      check_exact_type("one of tensors", tensor.type);
      has_floats_ |= is_float(tensor.type), has_only_flags_ &= tensor.type == DType::kBool;
    }
    require(!has_floats_ || operation_ < Logic::kAnd, "operation is ", operation,
            "; with a float among tensors or as dtype it must be below ", Index(Logic::kAnd));
    sizes = broadcast_sizes("one of tensors", tensors);
    const Dims order = order_of_whole_operand(tensors);
    strides = strides_in_order(sizes, order);
    if (is_empty()) return;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const Dims own = broadcast_strides(tensors[i], sizes.size());
      Walk walk;
      for (const Index dim : order) walk.add(sizes[dim], own[dim]);
      operands_[i] = {tensors[i], walk};
    }
    divide(element_count(sizes), kExactCycles, context);
  }

 private:
  // That of the last operand that is not broadcast, which for `where` is not the mask.
  Dims order_of_whole_operand(const std::vector<Tensor>& tensors) const {
    Dims order;
    for (Index dim = 0; dim < sizes.size(); ++dim) order.push_back(dim);
    for (const Tensor& tensor : tensors) {
      const Dims own = broadcast_strides(tensor, sizes.size());
      if (std::ranges::equal(tensor.sizes, sizes) && std::ranges::count(own, 0) == std::ranges::count(sizes, 1))
        order = memory_order(sizes, own);
    }
    return order;
  }

  void run_units(Range elements, const Operands& operands, std::byte*) const override {
    if (has_floats_) return run_as<float>(elements, operands);
    has_only_flags_ ? run_as<uint8_t>(elements, operands) : run_as<int64_t>(elements, operands);
  }

  template <class T>
  void run_as(Range elements, const Operands& operands) const {
    T buffers[kMaxOperands][kExactTile], results[kExactTile];
    const T* given[kMaxOperands] = {};
    // A sum of two flags is not yet one.
    const bool writes_in_place = type == kTypeOf<T> && (type != DType::kBool || operation_ < Logic::kAdd);
    for_each_tile(elements, [&](Range tile) {
      for (Index i = 0; i < operands_of(operation_); ++i) {
        const bool is_one_value = operands_[i].walk.is_linear() && operands_[i].walk.inner_stride() == 0;
        if (!is_one_value || !given[i]) given[i] = operands_[i].fetch(kernels_, operands, tile, buffers[i]);
      }
      if (operation_ == Logic::kCast) return write_elements(kernels_, given[0], tile, operands.output, type);
      if (compares(operation_))
        return compare(operation_, given[0], given[1], buffer_at<uint8_t>(operands.output, tile.begin), length(tile));
      T* to = writes_in_place ? buffer_at<T>(operands.output, 0) + tile.begin : results;
      combine(operation_, given[0], given[1], given[2], to, length(tile));
      if (!writes_in_place) write_elements(kernels_, results, tile, operands.output, type);
    });
  }

  Logic operation_;
  bool has_floats_, has_only_flags_;
  Elements operands_[kMaxOperands];
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  const std::vector<Tensor> tensors = arguments.tensors();
  const Index operation = arguments.integer();
  return std::make_unique<LogicOp>(tensors, operation, arguments.integer(), context);
}

}  // namespace

// One operation of operations.h, on tensors that broadcast together. It computes in float32 if any of them or `dtype`
// is a float, and otherwise in int64, and casts the result to `dtype`.
const Operator operators::logic{"_logic(Tensor[] tensors, int operation, int dtype) -> Tensor", make};

}  // namespace armops
