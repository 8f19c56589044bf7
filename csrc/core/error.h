#pragma once

#include <initializer_list>
#include <ostream>
#include <span>
#include <sstream>
#include <stdexcept>

#include "core/dtype.h"

namespace armops {

using Integers = std::span<const Index>;

std::ostream& operator<<(std::ostream& stream, DType type);
std::ostream& operator<<(std::ostream& stream, Integers values);

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

template <class... Parts>
[[gnu::always_inline]] inline void require(bool holds, const Parts&... message) {
  if (!holds) fail(message...);
}

// Refuses a product so large that byte offsets made from it could overflow.
Index checked_product(const char* what, Integers factors);
inline Index checked_product(const char* what, std::initializer_list<Index> factors) {
  return checked_product(what, Integers(factors.begin(), factors.size()));
}

}  // namespace armops
