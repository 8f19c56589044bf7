// Maxima and float means over windows in 1 to 3 dimensions.
#pragma once

#include "ops/op.h"

namespace armops {

// The numbers are in saved programs.
enum class PoolMode { kMaximum, kMeanWithPadding, kMean, kCount };

// Of the output. Few channels are pooled faster in planes.
enum class PoolLayout { kChannelsLast, kEither };

struct PoolAxis : Axis {
  Index padding_after = 0;
  bool is_adaptive = false;  // The windows share out the input, as torch's adaptive pooling does.
};

// Refuses what torch refuses.
PoolAxis checked_pool_axis(Index input, Index kernel, Index stride, Index padding, Index dilation, bool ceil_mode);

// `input` is [N, C, ...], with an axis for each of the rest. A divisor other than 0 replaces each mean's own.
std::unique_ptr<Op> make_window_pool(const Tensor& input, std::span<const PoolAxis> axes, PoolMode mode, Index divisor,
                                     const Context& context, PoolLayout layout);

}  // namespace armops
