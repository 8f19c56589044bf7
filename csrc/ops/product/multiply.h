#pragma once

#include "ops/epilogue.h"
#include "ops/product/panels.h"

namespace armops {

// The whole of a floating-point product, on one thread. In `whole`, the addend is the epilogue's residual, and the
// clamp is ignored.
void multiply(const Kernels& kernels, const GemmKernel& kernel, const GemmArgs& whole, const Epilogue& epilogue,
              Index first_channel = 0);

// Several, with no epilogue. Each prefetches as far from its own b as the first does.
void multiply_series(const Kernels& kernels, const GemmKernel& kernel, GemmArgs first, const GemmSeries& series);

// As `multiply` in float32, from 16-bit panels, which it widens as it goes.
void multiply_widened(const Kernels& kernels, const PanelLayout& weights, const GemmArgs& whole,
                      const Epilogue& epilogue, Index first_channel, std::byte* scratch);
constexpr Index kWidenedBytes = tuning::kWidenedColumns * (tuning::kWidenedDepth + 2 * kFour) * sizeof(float);

}  // namespace armops
