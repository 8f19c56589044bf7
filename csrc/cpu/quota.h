// The share of the machine that a container gives this process.
#pragma once

#include <optional>
#include <string>

#include "core/arithmetic.h"

namespace armops {

// The tightest CPU quota of this process's control group and of those above it, in version 1 or 2, rounded up to whole
// CPUs. `root` goes before every path that is read.
std::optional<Index> read_cpu_quota(const std::string& root = "");

}  // namespace armops
