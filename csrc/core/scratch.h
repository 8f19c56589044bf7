// Working memory that belongs to the calling thread, so that layers share it and a steady call allocates none.
#pragma once

#include "core/arithmetic.h"

namespace armops {

// Both are aligned to a page, and valid until the thread's next request of the same kind.
std::byte* reserve_scratch(Index bytes);
// For what outlasts a request of the first kind: the precomputed data of a plan that is used once, or the values of a
// stretch.
std::byte* reserve_outer_scratch(Index bytes);

// Lays out buffers one after another, each on its own cache lines.
class Offsets {
 public:
  Index take(Index bytes) {
    const Index start = end_;
    end_ += round_up(bytes, kCacheLine);
    return start;
  }
  Index total() const { return end_; }

 private:
  Index end_ = 0;
};

template <class T>
T* buffer_at(std::byte* base, Index offset) {
  return reinterpret_cast<T*>(base + offset);
}

}  // namespace armops
