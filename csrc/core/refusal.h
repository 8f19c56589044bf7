// How a run reports a value that it cannot use, since tasks may not throw.
#pragma once

#include <atomic>

#include "core/error.h"

namespace armops {

// The op writes something harmless and goes on. Whoever started the run raises the first report once it is over.
class Refusal {
 public:
  void report_index(Index index, Index size) {
    if (!is_reported_.exchange(true)) index_ = index, size_ = size;
  }

  // torch turns this type into an IndexError.
  void raise_if_reported() const {
    if (!is_reported_) return;
    throw std::out_of_range("index out of range in self: an index is " + std::to_string(index_) +
                            "; it must be from 0 to " + std::to_string(size_ - 1));
  }

 private:
  std::atomic<bool> is_reported_ = false;
  Index index_ = 0, size_ = 0;
};

}  // namespace armops
