#pragma once

#include "core/tensor.h"

namespace armops {

// A hash of a sample of a tensor's values, which notices a write to all of it at a cost that does not grow with it.
uint64_t fingerprint(const std::byte* data, Index element_size, Integers sizes, Integers strides);

}  // namespace armops
