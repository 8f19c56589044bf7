// The optional instructions that some kernel uses.
#pragma once

#include <cstdint>
#include <vector>

namespace armops {

enum Feature : uint32_t {
  kAvx2 = 1 << 0,
  kFma = 1 << 1,
  kF16c = 1 << 2,
  kAvx512f = 1 << 3,
  kAvx512bw = 1 << 4,
  kAvx512vl = 1 << 5,
  kAvx512dq = 1 << 6,
  kAvx512vnni = 1 << 7,
  kNeon = 1 << 8,
  kFp16 = 1 << 9,
  kDotprod = 1 << 10,
  kI8mm = 1 << 11,
  kBf16 = 1 << 12,
};

// A mask of those that this CPU has.
uint32_t cpu_features();
std::vector<const char*> feature_names(uint32_t features);

}  // namespace armops
