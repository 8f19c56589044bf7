#include "ops/logic/kernels.h"

#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "ops/exact/map.h"

namespace armops {
namespace {

ARMOPS_INLINE int64_t floor_quotient(int64_t x, int64_t y) {
  if (y == 0 || y == -1) return int64_t(uint64_t(x) * uint64_t(y));
  const int64_t rest = x % y;
  return x / y - ((rest != 0) & ((rest ^ y) < 0));
}

template <class T>
ARMOPS_INLINE T magnitude_of(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return __builtin_fabsf(value);
  } else if constexpr (std::is_signed_v<T>) {
    return value < 0 ? T(0 - std::make_unsigned_t<T>(value)) : value;
  } else {
    return value;
  }
}

template <class To, class... From, class Function>
ARMOPS_INLINE void map(const LogicArgs& a, Function function) {
  [&]<size_t... I>(std::index_sequence<I...>) ARMOPS_LAMBDA {
    map_values(static_cast<To*>(a.results), a.rows, a.columns, function,
               Rows<From>{static_cast<const From*>(a.operands[I]), a.row_strides[I]}...);
  }(std::index_sequence_for<From...>{});
}

// Those that signs make no difference to.
template <class Bits>
void combine_bits(const LogicArgs& a) {
  switch (a.operation) {
    using enum Logic;
    case kAnd:
      return map<Bits, Bits, Bits>(a, [](Bits x, Bits y) { return Bits(x & y); });
    case kOr:
      return map<Bits, Bits, Bits>(a, [](Bits x, Bits y) { return Bits(x | y); });
    case kXor:
      return map<Bits, Bits, Bits>(a, [](Bits x, Bits y) { return Bits(x ^ y); });
    case kAdd:
      return map<Bits, Bits, Bits>(a, [](Bits x, Bits y) { return Bits(x + y); });
    case kSubtract:
      return map<Bits, Bits, Bits>(a, [](Bits x, Bits y) { return Bits(x - y); });
    default:
      return map<Bits, Bits, Bits>(a, [](Bits x, Bits y) { return Bits(x * y); });
  }
}

template <class T>
void combine_whole(const LogicArgs& a) {
  switch (a.operation) {
    using enum Logic;
    case kMinimum:
      return map<T, T, T>(a, [](T x, T y) { return x < y ? x : y; });
    case kMaximum:
      return map<T, T, T>(a, [](T x, T y) { return x < y ? y : x; });
    case kFloorDivide:
      return map<T, T, T>(a, [](T x, T y) { return T(floor_quotient(x, y)); });
    case kRemainder:
      return map<T, T, T>(a, [](T x, T y) { return y ? T(x - uint64_t(floor_quotient(x, y)) * y) : T{}; });
    default:
      return combine_bits<std::make_unsigned_t<T>>(a);
  }
}

template <class T>
void apply_to(const LogicArgs& a) {
  switch (a.operation) {
    using enum Logic;
    case kIsInfinite:
      return map<T, T>(a, [](T x) { return T(__builtin_fabsf(float(x)) == kInfinity); });
    case kMagnitude:
      return map<T, T>(a, [](T x) { return magnitude_of(x); });
    case kWhere:
      return map<T, uint8_t, T, T>(a, [](uint8_t flag, T x, T y) { return flag ? x : y; });
    case kEqual:
      return map<uint8_t, T, T>(a, [](T x, T y) { return x == y; });
    case kUnequal:
      return map<uint8_t, T, T>(a, [](T x, T y) { return x != y; });
    case kLess:
      return map<uint8_t, T, T>(a, [](T x, T y) { return x < y; });
    case kAtMost:
      return map<uint8_t, T, T>(a, [](T x, T y) { return x <= y; });
    default:
      if constexpr (!std::is_same_v<T, float>) combine_whole<T>(a);
  }
}

void apply(const LogicArgs& args) {
  with_stored_type(args.type, [&]<class T>(T) { apply_to<T>(args); });
}

}  // namespace

ARMOPS_EXPORT(LogicKernels, LogicKernels{apply})

}  // namespace armops
