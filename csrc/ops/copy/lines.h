// For an op that works on each line of values along one dimension.
#pragma once

#include <algorithm>

#include "core/tensor.h"

namespace armops {

// Lines of at least this many values fill vectors by themselves. Shorter ones do so side by side.
constexpr Index kLongLine = 32;

// How many lines lie side by side, inside that dimension. `order` is from the outermost.
inline Index lines_inside(Integers sizes, Integers order, Index dim) {
  Index count = 1;
  for (auto inner = std::find(order.begin(), order.end(), dim) + 1; inner != order.end(); ++inner)
    count *= sizes[*inner];
  return count;
}

// The same order, with that dimension innermost if its lines are long, and otherwise outermost.
inline Dims order_for_lines(Integers sizes, Integers order, Index dim) {
  const bool is_long = sizes[dim] >= kLongLine;
  Dims result;
  if (!is_long) result.push_back(dim);
  for (const Index other : order) {
    if (other != dim) result.push_back(other);
  }
  if (is_long) result.push_back(dim);
  return result;
}

}  // namespace armops
