#include "ops/copy/boxes.h"

#include <algorithm>

namespace armops {

void Boxes::add(const Context& context, const Tensor& from, Index from_offset, Integers to_strides, Index to_offset) {
  const Index size = stored_size_of(from.type);
  Box box{from.slot, from_offset * size, to_offset * size, {context, from, from.type, to_strides}};
  segments_.add(from, from_offset, to_strides, to_offset);
  kernels_ = &kernels_for<StreamKernels>(context.kernels.vectors);
  bytes_ += element_count(from.sizes) * size;
  cycles_ += box.copy.cycles();
  // The largest go first, since their reads are prefetched best, and the rest then find their lines in cache.
  const auto is_smaller = [&](const Box& other) { return other.copy.cycles() < box.copy.cycles(); };
  boxes_.insert(std::ranges::find_if(boxes_, is_smaller), std::move(box));
}

// A part is the same share of every box. Where boxes share cache lines, it meets each line once and not once for each.
Index Boxes::parts(Index threads) const {
  constexpr Index kShareBytes = 16 * kKiB;  // On average. Less would not repay a share's start.
  return greater(bytes_ / (kShareBytes * greater(1, Index(boxes_.size()))), threads == 1 ? 1 : 4 * threads);
}

Summary Boxes::summary(const char* isa, Index threads) const {
  return {.algorithm = "copy", .isa = isa, .split = {parts(threads), 1, parts(threads), 1}, .cycles = cycles_};
}

void Boxes::run(const Operands& operands, const Team& team, const std::byte* constant) const {
  constexpr double kMinShareCycles = 200;
  constexpr Index kSlightParts = 8;
  const Index count = parts(team.size);
  team.run(count, [&](Index part, std::byte*) {
    if (segments_.serves()) return segments_.run(*kernels_, operands, constant, share(segments_.slices(), count, part));
    for (const Box& box : boxes_) {
      const std::byte* from = box.slot == kNoSlot ? constant : operands[box.slot];
      // A corner or an edge of a padding would take longer to start in every part than to copy.
      const bool is_slight = box.copy.cycles() < kMinShareCycles * double(count) && !box.copy.scatters();
      if (is_slight && part % kSlightParts) continue;
      box.copy.run_share(from + box.from, operands.output + box.to, is_slight ? ceil_div(count, kSlightParts) : count,
                         is_slight ? part / kSlightParts : part);
    }
  });
}

}  // namespace armops
