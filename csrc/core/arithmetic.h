// Integer helpers. They are static so that no copy built for a wider instruction set can reach other files.
#pragma once

#include <cstddef>
#include <cstdint>

namespace armops {

using Index = int64_t;

constexpr Index kKiB = 1024;
constexpr Index kCacheLine = 64;

static constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }
static constexpr Index greater(Index a, Index b) { return a > b ? a : b; }
static constexpr Index within(Index value, Index low, Index high) { return greater(low, lesser(value, high)); }
static constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
static constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }
static constexpr Index round_down(Index a, Index b) { return a / b * b; }

// The size of the fewest equal blocks, none larger than `limit`, that cover `total`.
static constexpr Index even_block(Index total, Index limit) {
  return total <= limit ? greater(total, 1) : ceil_div(total, ceil_div(total, limit));
}

// The largest n in [low, high] that fits, or low.
template <class Fits>
static Index largest(Index low, Index high, Fits fits) {
  if (fits(high)) return high;
  while (low < high) {
    const Index middle = high - (high - low) / 2;
    fits(middle) ? low = middle : high = middle - 1;
  }
  return low;
}

struct Range {
  Index begin, end;
};

static constexpr Index length(Range range) { return range.end - range.begin; }

// Share `part` of `total` items among `parts`. The shares differ by at most one.
static constexpr Range share(Index total, Index parts, Index part) {
  const Index size = total / parts, larger = total % parts;
  return {part * size + lesser(part, larger), (part + 1) * size + lesser(part + 1, larger)};
}

// The i in [0, count) for which 0 <= first + i * step < size.
static constexpr Range steps_inside(Index first, Index step, Index count, Index size) {
  const Index begin = first >= 0 ? 0 : lesser(count, ceil_div(-first, step));
  if (first + (count - 1) * step < size) return {begin, count};
  return {begin, first >= size ? begin : greater(begin, ceil_div(size - first, step))};
}

}  // namespace armops
