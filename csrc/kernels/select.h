// The instruction sets that this CPU can run, and the choice among them.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/kernels.h"

namespace armops {

// Best first, and "portable" last.
const std::vector<Kernels>& available_kernels();

const Kernels& current_kernels();
void select_kernels(std::string_view name);

}  // namespace armops
