// How fast the cores can draw on the memory that they share.
#pragma once

#include <string>

#include "core/arithmetic.h"

namespace armops {

// The bytes a cycle that this many threads get between them from beyond their L2s, under a last-level cache of that
// size. Zero is an unknown size.
double shared_bytes_per_cycle(Index threads, Index last_level_bytes);

// This machine's, or zero.
Index last_level_cache_bytes();

// From a directory laid out as Linux's /sys/devices/system/cpu/cpu0.
Index read_linux_last_level(const std::string& cpu_directory);

}  // namespace armops
