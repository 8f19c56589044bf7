// Memory in large pages, where the system has them. A model's images and weights span thousands of small ones, which
// miss the TLB and land unevenly in L2.
#pragma once

#include "core/arithmetic.h"

namespace armops {

constexpr Index kLargePage = 2 * kKiB * kKiB;

// For memory that is about to be written in full. It affects only the large pages that lie wholly inside.
void prefer_large_pages(std::byte* data, Index bytes);

// Memory of the system's own, aligned to a page. Unless it is small, it is whole large pages.
class Pages {
 public:
  explicit Pages(Index bytes);
  Pages(const Pages&) = delete;
  ~Pages();

  std::byte* data() const { return data_; }
  Index bytes() const { return bytes_; }

 private:
  std::byte *mapping_, *data_;
  Index mapped_bytes_, bytes_;
};

}  // namespace armops
