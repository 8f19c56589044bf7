// What all kernels share. They keep no state, allocate nothing and start no threads, and their strides count elements.
#pragma once

#include "core/activation.h"
#include "core/dtype.h"

namespace armops {

// Weights lie in panels of this many output channels, as [panel][depth][kPanel].
constexpr Index kPanel = 16;

// The kinds of vector that kernels are compiled for. csrc/sources.py has the same list, with each one's flags.
enum class Vectors { kPortable, kAvx2, kAvx512, kNeon, kNeonHalf };

// A struct of kernels that belong together. Its file is compiled once for each kind of vector, and ends with
// ARMOPS_EXPORT.
template <class Family, Vectors Kind>
const Family& exported_kernels();

}  // namespace armops
