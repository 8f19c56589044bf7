#include "ops/copy/boxes.h"

namespace armops {

void Boxes::add(const Context& context, const Tensor& from, Index from_offset, Integers to_strides, Index to_offset) {
  const Index size = stored_size_of(from.type);
  boxes_.push_back({from.slot, from_offset * size, to_offset * size, {context, from, from.type, to_strides}});
  bytes_ += element_count(from.sizes) * size;
  cycles_ += boxes_.back().copy.cycles();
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
  const Index count = parts(team.size);
  team.run(count, [&](Index part, std::byte*) {
    for (const Box& box : boxes_) {
      const std::byte* from = box.slot == kNoSlot ? constant : operands[box.slot];
      box.copy.run_share(from + box.from, operands.output + box.to, count, part);
    }
  });
}

}  // namespace armops
