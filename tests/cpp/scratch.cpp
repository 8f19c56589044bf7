// Linked in place of csrc/core/scratch.cpp, whose arenas are roomy and keep old values. Here each request gets new,
// guarded memory of just that size, so a plan that states too little scratch, or a driver that reads it unwritten,
// fails.
#include "core/scratch.h"

#include <optional>

#include "guarded.h"
#include "harness.h"

namespace armops {

static std::byte* renew(std::optional<test::Guarded>& memory, Index bytes) {
  return memory.emplace(round_up(bytes, kCacheLine), !test::one_in(4)).data();
}

std::byte* reserve_scratch(Index bytes) {
  static std::optional<test::Guarded> memory;
  return renew(memory, bytes);
}

std::byte* reserve_outer_scratch(Index bytes) {
  static std::optional<test::Guarded> memory;
  return renew(memory, bytes);
}

}  // namespace armops
