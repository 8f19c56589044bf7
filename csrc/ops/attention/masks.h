// Finds the keys that a boolean mask hides from a query, so that they need not be read.
#pragma once

#include <cstring>

#include "core/arithmetic.h"

namespace armops {

// One more than the last of those keys that is not hidden, or else their first.
inline Index end_of_visible(const std::byte* mask, Range keys, bool true_hides) {
  constexpr Index kWord = sizeof(uint64_t);
  const uint64_t hidden = true_hides ? 0x0101010101010101 : 0;
  Index end = keys.end;
  while (end - kWord >= keys.begin && std::memcmp(mask + end - kWord, &hidden, kWord) == 0) end -= kWord;
  while (end > keys.begin && (mask[end - 1] != std::byte{0}) == true_hides) --end;
  return end;
}

}  // namespace armops
