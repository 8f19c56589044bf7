#include "core/scratch.h"

#include <optional>

#include "core/pages.h"

namespace armops {
namespace {

class Arena {
 public:
  std::byte* reserve(Index bytes) {
    // One huge input must not hold its memory for good, nor must two models of different sizes take turns to map it.
    constexpr Index kAlwaysKept = 64 * kKiB * kKiB, kPatience = 64;
    const Index capacity = pages_ ? pages_->bytes() : 0;
    small_requests_ = capacity > kAlwaysKept && bytes < capacity / 4 ? small_requests_ + 1 : 0;
    if (!pages_ || bytes > capacity || small_requests_ > kPatience) pages_.emplace(bytes);
    return pages_->data();
  }

 private:
  std::optional<Pages> pages_;
  Index small_requests_ = 0;
};

}  // namespace

std::byte* reserve_scratch(Index bytes) {
  thread_local Arena arena;
  return arena.reserve(bytes);
}

std::byte* reserve_outer_scratch(Index bytes) {
  thread_local Arena arena;
  return arena.reserve(bytes);
}

}  // namespace armops
