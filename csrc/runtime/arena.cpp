#include "runtime/arena.h"

#include <algorithm>

namespace armops {

// The largest go first, each as low as it can. So the small ones of a model's later layers reuse lines that are cached.
ArenaLayout lay_out_arena(std::span<const Lifetime> buffers) {
  std::vector<size_t> by_size, by_offset;
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].bytes && length(buffers[i].times)) by_size.push_back(i);
  }
  const auto rank = [&](size_t i) { return std::pair(-buffers[i].bytes, i); };
  std::sort(by_size.begin(), by_size.end(), [&](size_t a, size_t b) { return rank(a) < rank(b); });
  ArenaLayout layout{std::vector<Index>(buffers.size())};
  for (const size_t i : by_size) {
    const Lifetime& own = buffers[i];
    Index offset = 0;
    for (const size_t j : by_offset) {
      const Lifetime& other = buffers[j];
      if (other.times.end <= own.times.begin || own.times.end <= other.times.begin) continue;
      if (offset + own.bytes <= layout.offsets[j]) break;
      offset = greater(offset, round_up(layout.offsets[j] + other.bytes, kCacheLine));
    }
    layout.offsets[i] = offset;
    layout.bytes = greater(layout.bytes, round_up(offset + own.bytes, kCacheLine));
    by_offset.insert(
        std::partition_point(by_offset.begin(), by_offset.end(), [&](size_t j) { return layout.offsets[j] <= offset; }),
        i);
  }
  return layout;
}

}  // namespace armops
