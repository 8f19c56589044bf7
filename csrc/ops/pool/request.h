// What arm::_pool was asked.
#pragma once

#include "ops/pool/windows.h"

namespace armops {

struct PoolRequest {
  Tensor input;
  Index mode = 0;
  Integers kernel = {}, stride = {}, padding = {}, dilation = {};
  bool ceil_mode = false;
  Index divisor = 0;
  Integers size = {};  // Of the output. Unless it is empty, the windows are adaptive.
  // For a mean in 8 bits: those of the input and the output.
  Reals scales = {};
  Integers zero_points = {};
  bool float_output = false;
  PoolLayout layout = PoolLayout::kChannelsLast;
};

std::unique_ptr<Op> make_pool(const PoolRequest& request, const Context& context);
std::unique_ptr<Op> make_quantized_mean(const PoolRequest& request, const Axis& y, const Axis& x,
                                        const Context& context);

}  // namespace armops
