// Gives buffers their offsets in one block of memory, so that those which are never in use together share it.
#pragma once

#include <span>
#include <vector>

#include "core/arithmetic.h"

namespace armops {

struct Lifetime {
  Index bytes = 0;
  Range times = {};  // Empty for a buffer that is never used.
};

struct ArenaLayout {
  std::vector<Index> offsets;  // Each is a multiple of a cache line.
  Index bytes = 0;
};

ArenaLayout lay_out_arena(std::span<const Lifetime> buffers);

}  // namespace armops
