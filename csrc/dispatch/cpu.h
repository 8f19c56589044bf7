// Finds what this CPU can run, and holds the choice of kernels.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/table.h"

namespace armops {

// The optional features that some kernel uses and this CPU has.
std::vector<const char*> cpu_features();

// Best first, and "portable" last.
const std::vector<Kernels>& available_kernels();

const Kernels& current_kernels();
void select_kernels(std::string_view name);

}  // namespace armops
