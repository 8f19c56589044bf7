#include "allocations.h"

#include <cstdlib>
#include <new>

static thread_local armops::Index count = 0;

armops::Index armops::test::allocations() { return count; }

// The sanitizers bring operators of their own, to check that each is matched by its kind of delete.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

void* operator new(size_t bytes) {
  ++count;
  if (void* memory = std::malloc(bytes ? bytes : 1)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

#endif
