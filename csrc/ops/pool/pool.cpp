#include "ops/checks.h"
#include "ops/list.h"
#include "ops/pool/windows.h"

namespace armops {
namespace {

PoolMode checked_mode(const Tensor& input, Index mode, Index axes, const Context& context) {
  check_range("mode", mode, 0, Index(PoolMode::kCount) - 1);
  check_served_type("input", input.type);
  require(is_float(input.type) || PoolMode(mode) == PoolMode::kMaximum, "input is ", input.type,
          "; for a mean it must be float32, float16 or bfloat16");
  require(axes >= 1 && axes <= 3 && input.rank() == axes + 2, "input has shape ", input.sizes, " and the windows have ",
          axes, " dimensions; it must have two more than they, which must have 1 to 3");
  checked_product("input", input.sizes);
  for (const Index size : input.sizes.subspan(context.band ? 3 : 2))
    check_range("a size of the input's image", size, 1);
  return PoolMode(mode);
}

std::unique_ptr<Op> make_pool(Arguments& a, const Context& context) {
  const Tensor input = a.tensor();
  const Index code = a.integer();
  const Integers kernel = a.integers(), stride = a.integers(), padding = a.integers(), dilation = a.integers();
  const bool ceil_mode = a.flag();
  const Index divisor = a.integer();
  const size_t count = kernel.size();
  const PoolMode mode = checked_mode(input, code, count, context);
  require(stride.size() == count && padding.size() == count && dilation.size() == count, "stride is ", stride,
          ", padding is ", padding, " and dilation is ", dilation, "; each must have ", count, " values");
  std::vector<PoolAxis> axes;
  for (size_t i = 0; i < count; ++i) {
    require(mode == PoolMode::kMaximum || dilation[i] == 1, "dilation is ", dilation, "; for a mean it must be all 1");
    if (i == 0 && context.band) {
      axes.push_back({context.band->rows, padding[i]});
    } else {
      axes.push_back(
          checked_pool_axis("", input.sizes[2 + i], kernel[i], stride[i], padding[i], dilation[i], ceil_mode));
    }
  }
  return make_window_pool(input, axes, mode, divisor, context, PoolLayout::kEither);
}

std::unique_ptr<Op> make_adaptive_pool(Arguments& a, const Context& context) {
  const Tensor input = a.tensor();
  const Index code = a.integer();
  const Integers size = a.integers();
  const PoolMode mode = checked_mode(input, code, size.size(), context);
  std::vector<PoolAxis> axes;
  for (size_t i = 0; i < size.size(); ++i) {
    check_range("size", size[i], 0);
    const Index extent = input.sizes[2 + i], longest = ceil_div(extent, greater(size[i], 1)) + 1;
    axes.push_back({{extent, size[i], longest}, 0, true});
  }
  return make_window_pool(input, axes, mode, 0, context);
}

}  // namespace

// Both pool [N, C, ...] as torch does, into a channels-last output unless planes are faster. `mode` is a PoolMode, and
// a maximum also takes 8 bits.
const Operator operators::pool{
    "_pool(Tensor input, int mode, int[] kernel, int[] stride, int[] padding, int[] dilation, bool ceil_mode=False, "
    "int divisor=0) -> Tensor",
    make_pool};
const Operator operators::adaptive_pool{"_adaptive_pool(Tensor input, int mode, SymInt[] size) -> Tensor",
                                        make_adaptive_pool};

}  // namespace armops
