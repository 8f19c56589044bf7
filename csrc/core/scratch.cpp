#include "core/scratch.h"

#include <cstdlib>
#include <memory>

#include "core/error.h"

namespace armops {
namespace {

class Arena {
 public:
  std::byte* reserve(Index bytes) {
    // One huge input must not hold its memory for good, nor must two models of different sizes take turns to map it.
    constexpr Index kAlwaysKept = 64 * kKiB * kKiB, kPatience = 64;
    small_requests_ = capacity_ > kAlwaysKept && bytes < capacity_ / 4 ? small_requests_ + 1 : 0;
    if (bytes > capacity_ || !memory_ || small_requests_ > kPatience) {
      constexpr Index kPage = 4096;
      const Index rounded = round_up(bytes + 1, 16 * kPage);
      memory_.reset();
      memory_.reset(static_cast<std::byte*>(std::aligned_alloc(kPage, rounded)));
      require(bool(memory_), "could not allocate ", bytes, " bytes of scratch memory");
      capacity_ = rounded;
    }
    return memory_.get();
  }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  std::unique_ptr<std::byte, Free> memory_;
  Index capacity_ = 0, small_requests_ = 0;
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
