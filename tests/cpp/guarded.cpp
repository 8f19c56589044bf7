#include "guarded.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/error.h"

namespace armops::test {
namespace {

// Wide enough that a stray row or panel lands in it too.
const Index kGuardBytes = 64 * sysconf(_SC_PAGESIZE);

}  // namespace

Guarded::Guarded(Index bytes, bool at_end) : bytes_(bytes), usable_bytes_(round_up(bytes, sysconf(_SC_PAGESIZE))) {
  void* mapping = mmap(nullptr, usable_bytes_ + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(mapping != MAP_FAILED, "mmap failed");
  usable_ = static_cast<std::byte*>(mapping) + kGuardBytes;
  require(bytes == 0 || mprotect(usable_, usable_bytes_, PROT_READ | PROT_WRITE) == 0, "mprotect failed");
  std::memset(usable_, 0xff, usable_bytes_);
  data_ = usable_ + (at_end ? usable_bytes_ - bytes : 0);
}

Guarded::~Guarded() {
  const auto untouched = [](std::byte value) { return value == std::byte{0xff}; };
  if (!std::all_of(usable_, data_, untouched) || !std::all_of(data_ + bytes_, usable_ + usable_bytes_, untouched)) {
    std::fputs("Something wrote just outside a buffer.\n", stderr);
    std::abort();
  }
  munmap(usable_ - kGuardBytes, usable_bytes_ + 2 * kGuardBytes);
}

void Guarded::make_read_only() {
  require(bytes_ == 0 || mprotect(usable_, usable_bytes_, PROT_READ) == 0, "mprotect failed");
}

}  // namespace armops::test
