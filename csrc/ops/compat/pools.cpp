// The pools that programs of releases 0.1 and 0.2 name.
#include <algorithm>

#include "ops/list.h"
#include "ops/pool/request.h"

namespace armops {
namespace {

std::unique_ptr<Op> make_pool2d(Arguments& a, const Context& context) {
  PoolRequest request{.input = a.tensor()};
  const Integers window = a.integers();
  request.mode = a.integer();
  request.scales = a.reals();
  request.zero_points = a.integers();
  request.float_output = a.flag();
  request.ceil_mode = a.flag();
  require(window.size() == 6, "window is ", window, "; it must have 6 values");
  const Dims ones{1, 1};
  if (std::ranges::count(window, 0) == 6) {
    request.size = ones;
  } else {
    request.kernel = window.subspan(0, 2);
    request.stride = window.subspan(2, 2);
    request.padding = window.subspan(4, 2);
    request.dilation = ones;
  }
  if (request.mode == Index(PoolMode::kMaximum)) {  // It ignored these.
    request.scales = {};
    request.float_output = false;
  }
  return make_pool(request, context);
}

std::unique_ptr<Op> make_adaptive_pool(Arguments& a, const Context& context) {
  return make_pool({.input = a.tensor(), .mode = a.integer(), .size = a.integers()}, context);
}

}  // namespace

// `window` is kernel, stride and padding, each as height then width, or all zeros for the whole image.
const Operator operators::pool2d{
    "_pool2d(Tensor input, int[] window, int mode=0, float[] scales=[], int[] zero_points=[0, 0], "
    "bool float_output=False, bool ceil_mode=False) -> Tensor",
    make_pool2d};

const Operator operators::adaptive_pool{"_adaptive_pool(Tensor input, int mode, SymInt[] size) -> Tensor",
                                        make_adaptive_pool};

}  // namespace armops
