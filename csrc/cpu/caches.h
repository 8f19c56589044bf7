// The caches that block sizes follow from.
#pragma once

#include <string>

#include "core/arithmetic.h"

namespace armops {

// In bytes. The defaults, for a system that does not say, are those of the smaller common cores.
struct Caches {
  Index l1 = 32 * kKiB;   // For data.
  Index l2 = 512 * kKiB;  // One core's share of it.
};

// What the system reports, unless TORCH_ARMOPS_CACHES gives both sizes in KiB, as in "64,1024".
Caches detect_caches();

// From a directory laid out as Linux's /sys/devices/system/cpu/cpu0.
Caches read_linux_caches(const std::string& cpu_directory);

}  // namespace armops
