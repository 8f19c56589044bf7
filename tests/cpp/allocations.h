#pragma once

#include "core/arithmetic.h"

namespace armops::test {

// How often this thread has called operator new.
Index allocations();

}  // namespace armops::test
