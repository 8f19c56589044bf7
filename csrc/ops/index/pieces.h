#pragma once

#include <type_traits>

#include "core/arithmetic.h"

namespace armops {

// Calls body(bytes), as a constant if one move copies that many.
template <class Body>
void with_piece_size(Index bytes, Body body) {
  if (bytes == 1) return body(std::integral_constant<Index, 1>{});
  if (bytes == 2) return body(std::integral_constant<Index, 2>{});
  if (bytes == 4) return body(std::integral_constant<Index, 4>{});
  bytes == 8 ? body(std::integral_constant<Index, 8>{}) : body(bytes);
}

}  // namespace armops
