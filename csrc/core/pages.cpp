#include "core/pages.h"

#include <sys/mman.h>

#include "core/error.h"

namespace armops {

void prefer_large_pages([[maybe_unused]] std::byte* data, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  const Index before = -uintptr_t(data) % kLargePage, inside = round_down(bytes - before, kLargePage);
  if (inside > 0) madvise(data + before, inside, MADV_HUGEPAGE);  // Without them, it only fails.
#endif
}

Pages::Pages(Index bytes) {
  // Less than this would waste too much of a large page, and has few small ones.
  constexpr Index kMinLargeBytes = kLargePage / 8, kLargestSmallPage = 64 * kKiB;
  const bool is_large = bytes >= kMinLargeBytes;
  const Index alignment = is_large ? kLargePage : 0;
  bytes_ = round_up(bytes + 1, is_large ? kLargePage : kLargestSmallPage);
  void* mapping = mmap(nullptr, bytes_ + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(mapping != MAP_FAILED, "could not allocate ", bytes, " bytes of scratch memory");
  mapping_ = static_cast<std::byte*>(mapping);
  mapped_bytes_ = bytes_ + alignment;
  data_ = mapping_ + (is_large ? -uintptr_t(mapping) % kLargePage : 0);
  prefer_large_pages(data_, bytes_);
}

Pages::~Pages() { munmap(mapping_, mapped_bytes_); }

}  // namespace armops
