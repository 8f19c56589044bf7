// Vector types and what the compiler can do with them unaided. An instruction set's header defines kLanes first.
// All is in an unnamed namespace, since the linker must not share code between instruction sets.
#pragma once

#include <type_traits>
#include <utility>

#include "kernels/contract.h"

#define ARMOPS_INLINE [[gnu::always_inline]] inline
#define ARMOPS_LAMBDA __attribute__((always_inline))
#define ARMOPS_UNROLL _Pragma("GCC unroll 32")

namespace armops {
namespace {

using F32 = float __attribute__((vector_size(4 * kLanes)));
using I32 = int32_t __attribute__((vector_size(4 * kLanes)));
using U32 = uint32_t __attribute__((vector_size(4 * kLanes)));
using U16 = uint16_t __attribute__((vector_size(2 * kLanes)));
// One panel's worth of 8-bit values.
using Bytes = int8_t __attribute__((vector_size(kPanel)));

constexpr int kPanelVectors = kPanel / kLanes;

template <class V>
using Scalar = std::remove_cvref_t<decltype(V{}[0])>;
template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(Scalar<V>);

// Defined where kMultipliesByLane is set. Elsewhere Clang wants the name even in a branch that it discards.
template <int Lane, class V>
V multiply_add_lane(V a, V b, V sum) = delete;

// Calls body(i) with each i below N as a compile-time constant.
template <int N, class Body>
ARMOPS_INLINE void unroll(Body body) {
  [&]<int... I>(std::integer_sequence<int, I...>)
      ARMOPS_LAMBDA { (body(std::integral_constant<int, I>{}), ...); }(std::make_integer_sequence<int, N>{});
}

// Calls body(n) with n, which is from 1 to Max, as a compile-time constant.
template <int Max, class Body>
ARMOPS_INLINE void with_constant(Index n, Body body) {
  if (n == Max || Max == 1) return body(std::integral_constant<int, Max>{});
  if constexpr (Max > 1) with_constant<Max - 1>(n, body);
}

template <class V>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  V value;
};

template <class V>
ARMOPS_INLINE V load(const void* address) {
  return static_cast<const Unaligned<V>*>(address)->value;
}

template <class V>
ARMOPS_INLINE void store(void* address, V value) {
  static_cast<Unaligned<V>*>(address)->value = value;
}

template <class V>
ARMOPS_INLINE V splat(Scalar<V> value) {
  return [=]<int... I>(std::integer_sequence<int, I...>)
             ARMOPS_LAMBDA { return V{(void(I), value)...}; }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

// A vector of those lanes, where b's are numbered after a's.
template <int... I, class V>
ARMOPS_INLINE auto pick_lanes(V a, V b) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, I...);
#else  // GCC 11, whose own shuffle cannot change the count of lanes.
  constexpr int kCount = kLanesOf<V>;
  if constexpr (sizeof...(I) == kCount) {
    return __builtin_shuffle(a, b, decltype(a == b){I...});
  } else {
    typedef Scalar<V> Picked __attribute__((vector_size(sizeof...(I) * sizeof(Scalar<V>))));
    return Picked{(I < kCount ? a : b)[I % kCount]...};
  }
#endif
}

// Alternates the lanes of the lower halves of a and b, or with Half = 1 the upper ones.
template <int Half, class V>
ARMOPS_INLINE V zip(V a, V b) {
  constexpr int kCount = kLanesOf<V>;
  return [=]<int... I>(std::integer_sequence<int, I...>) ARMOPS_LAMBDA {
    return pick_lanes<(Half * kCount / 2 + I / 2 + I % 2 * kCount)...>(a, b);
  }(std::make_integer_sequence<int, kCount>{});
}

// The even lanes of a and then of b, or with Odd = 1 the odd ones.
template <int Odd, class V>
ARMOPS_INLINE V unzip(V a, V b) {
  return [=]<int... I>(std::integer_sequence<int, I...>) ARMOPS_LAMBDA {
    return pick_lanes<(2 * I + Odd)...>(a, b);
  }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

// 8-bit sums may wrap on their way to a result that fits.
ARMOPS_INLINE I32 add(I32 a, I32 b) { return I32(U32(a) + U32(b)); }
ARMOPS_INLINE I32 subtract(I32 a, I32 b) { return I32(U32(a) - U32(b)); }
template <class V>
ARMOPS_INLINE V add(V a, V b) {
  return a + b;
}

ARMOPS_INLINE F32 to_float(I32 value) { return __builtin_convertvector(value, F32); }
ARMOPS_INLINE F32 magnitude(F32 value) { return F32(U32(value) & 0x7fffffff); }

template <class V>
ARMOPS_INLINE auto sum_lanes(V value) {
  if constexpr (kLanesOf<V> == 2) {
    return value[0] + value[1];
  } else {
    constexpr int kHalf = kLanesOf<V> / 2;
    return [=]<int... I>(std::integer_sequence<int, I...>) ARMOPS_LAMBDA {
      return sum_lanes(pick_lanes<I...>(value, value) + pick_lanes<(I + kHalf)...>(value, value));
    }(std::make_integer_sequence<int, kHalf>{});
  }
}

// Copies fewer than `Limit` bytes in pieces of fixed sizes, since a call to memcpy would spill every register.
template <int Limit, int Smallest>
ARMOPS_INLINE void copy_short(void* to, const void* from, Index bytes) {
  if constexpr (Limit > Smallest) {
    constexpr int kPiece = Limit / 2;
    const Index done = bytes & kPiece;
    if (done) __builtin_memcpy(to, from, kPiece);
    copy_short<kPiece, Smallest>(static_cast<char*>(to) + done, static_cast<const char*>(from) + done, bytes);
  }
}

// Moves fewer lanes than a whole vector, and touches no memory beyond them. Masks make some types faster.
template <class V>
struct Partial {
  ARMOPS_INLINE static V load(const void* address, Index lanes) {
    Scalar<V> values[kLanesOf<V>] = {};
    copy_short<sizeof(V), sizeof(Scalar<V>)>(values, address, lanes * sizeof(Scalar<V>));
    return armops::load<V>(values);
  }
  ARMOPS_INLINE static void store(void* address, V value, Index lanes) {
    Scalar<V> values[kLanesOf<V>];
    armops::store(values, value);
    copy_short<sizeof(V), sizeof(Scalar<V>)>(address, values, lanes * sizeof(Scalar<V>));
  }
};

// Hiding the new value keeps the compiler from holding each address of an unrolled loop on the stack.
template <class T>
ARMOPS_INLINE void advance(T*& pointer, Index elements) {
  pointer += elements;
  asm("" : "+r"(pointer));
}

// Has the value computed here, in a register. GCC 12 would regroup a full tile's sums across steps, and spill them.
template <class V>
ARMOPS_INLINE void settle([[maybe_unused]] V& value) {
#ifdef __AVX2__
  asm volatile("" : "+v"(value));
#endif
}

// Moves that NEON makes in fewer instructions than a compiler finds.
template <class V>
struct Moves {
  template <int Count>
  ARMOPS_INLINE static void load_adjacent(const void* address, V* values) {
    ARMOPS_UNROLL for (int i = 0; i < Count; ++i) values[i] = load<V>(static_cast<const V*>(address) + i);
  }
  // For one of many copies. On NEON, copying a register would take a multiply's turn.
  ARMOPS_INLINE static V load_copy(const void* address) { return load<V>(address); }
  template <class T>
  ARMOPS_INLINE static V load_and_advance(const T*& address, Index step) {
    const V value = load<V>(address);
    advance(address, step);
    return value;
  }
  template <class T>
  ARMOPS_INLINE static void store_and_advance(T*& address, Index step, V value) {
    store(address, value);
    advance(address, step);
  }
};

// These take any count of lanes from zero up.
template <class V>
ARMOPS_INLINE V load_first(const void* address, Index lanes) {
  return __builtin_expect(lanes >= kLanesOf<V>, 1) ? load<V>(address) : Partial<V>::load(address, lanes);
}

template <class V>
ARMOPS_INLINE void store_first(void* address, V value, Index lanes) {
  __builtin_expect(lanes >= kLanesOf<V>, 1) ? store(address, value) : Partial<V>::store(address, value, lanes);
}

template <class V, class T>
ARMOPS_INLINE V load_and_advance(const T*& address, Index step, Index lanes = kLanesOf<V>) {
  if (lanes >= kLanesOf<V>) return Moves<V>::load_and_advance(address, step);
  const V value = Partial<V>::load(address, lanes);
  advance(address, step);
  return value;
}

template <class V, class T>
ARMOPS_INLINE void store_and_advance(T*& address, Index step, V value, Index lanes = kLanesOf<V>) {
  if (lanes >= kLanesOf<V>) return Moves<V>::store_and_advance(address, step, value);
  Partial<V>::store(address, value, lanes);
  advance(address, step);
}

}  // namespace
}  // namespace armops
