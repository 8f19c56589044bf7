// A number for each of some objects. The standard map allocates for each, which took a tenth of recording a call.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "core/arithmetic.h"

namespace armops::recorder {

class Numbering {
 public:
  static constexpr Index kNone = -1;

  Index find(const void* object) const { return slots_.empty() ? kNone : slots_[place_of(object)].number; }

  void set(const void* object, Index number) {
    if (2 * count_ >= slots_.size()) grow();
    Slot& slot = slots_[place_of(object)];
    count_ += !slot.object;
    slot = {object, number};
  }

  void clear() {
    slots_.clear();
    count_ = 0;
  }

 private:
  struct Slot {
    const void* object = nullptr;
    Index number = kNone;
  };

  // Its own slot, or else the empty one that it would take.
  size_t place_of(const void* object) const {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const size_t mask = slots_.size() - 1;
    size_t place = (reinterpret_cast<uintptr_t>(object) * kGoldenRatio >> 40) & mask;
    while (slots_[place].object && slots_[place].object != object) place = (place + 1) & mask;
    return place;
  }

  void grow() {
    constexpr size_t kFewestSlots = 64;
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(std::max(kFewestSlots, 4 * slots_.size())));
    for (const Slot& slot : old) {
      if (slot.object) slots_[place_of(slot.object)] = slot;
    }
  }

  std::vector<Slot> slots_;
  size_t count_ = 0;
};

}  // namespace armops::recorder
