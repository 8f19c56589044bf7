#pragma once

#include "ops/epilogue.h"

namespace armops {

// The whole of a floating-point product, on one thread. In `whole`, the addend is the epilogue's residual, and the
// clamp is ignored.
void multiply(const Kernels& kernels, const GemmKernel& kernel, const GemmArgs& whole, const Epilogue& epilogue,
              Index first_channel = 0);

}  // namespace armops
