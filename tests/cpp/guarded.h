#pragma once

#include "core/arithmetic.h"

namespace armops::test {

// Memory between two pages that fault. It can touch only one of them, so callers vary which; a write to the slack on
// the other side aborts when the memory is released. Every byte starts as 0xff, which is NaN in every float type.
class Guarded {
 public:
  Guarded(Index bytes, bool at_end);
  Guarded(const Guarded&) = delete;
  ~Guarded();

  std::byte* data() const { return data_; }
  void make_read_only();

 private:
  Index bytes_, usable_bytes_;
  std::byte* usable_;
  std::byte* data_;
};

}  // namespace armops::test
