#include <algorithm>

#include "ops/checks.h"
#include "ops/list.h"
#include "ops/pool/request.h"

namespace armops {
namespace {

void check_input(const Tensor& input, Index axes, const Context& context) {
  check_served_type("input", input.type);
  require(axes >= 1 && axes <= 3 && input.rank() == axes + 2, "input has shape ", input.sizes, " and the windows have ",
          axes, " dimensions; it must have two more than they, which must have 1 to 3");
  checked_product("input", input.sizes);
  for (const Index size : input.sizes.subspan(context.band ? 3 : 2))
    check_range("a size of the input's image", size, 1);
}

PoolAxis sliding_axis(const PoolRequest& r, Index i, const Context& context) {
  const size_t count = r.kernel.size();
  require(r.stride.size() == count && r.padding.size() == count && r.dilation.size() == count, "stride is ", r.stride,
          ", padding is ", r.padding, " and dilation is ", r.dilation, "; each must have ", count, " values");
  require(PoolMode(r.mode) == PoolMode::kMaximum || r.dilation[i] == 1, "dilation is ", r.dilation,
          "; for a mean it must be all 1");
  if (i == 0 && context.band) return {context.band->rows, r.padding[i]};
  return checked_pool_axis(r.input.sizes[2 + i], r.kernel[i], r.stride[i], r.padding[i], r.dilation[i], r.ceil_mode);
}

PoolAxis adaptive_axis(const PoolRequest& r, Index i) {
  check_range("size", r.size[i], 0);
  const Index extent = r.input.sizes[2 + i], longest = ceil_div(extent, greater(r.size[i], 1)) + 1;
  return {{extent, r.size[i], longest}, 0, true};
}

// In 8 bits, the only adaptive window is the whole image.
Axis quantized_axis(const PoolRequest& r, Index i, const Context& context) {
  if (r.size.empty()) return sliding_axis(r, i, context);
  require(r.size[i] == 1, "size is ", r.size, "; for a mean in 8 bits it must be all 1");
  if (i == 0 && context.band) return context.band->rows;
  return {.input = r.input.sizes[2 + i], .kernel = r.input.sizes[2 + i]};
}

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  PoolRequest request{.input = a.tensor(),
                      .mode = a.integer(),
                      .kernel = a.integers(),
                      .stride = a.integers(),
                      .padding = a.integers(),
                      .dilation = a.integers(),
                      .ceil_mode = a.flag(),
                      .divisor = a.integer(),
                      .size = a.integers(),
                      .scales = a.reals(),
                      .zero_points = a.integers(),
                      .float_output = a.flag(),
                      .layout = a.flag() ? PoolLayout::kChannelsLast : PoolLayout::kEither};
  if (std::ranges::equal(request.size, Dims{-1})) request.size = {};
  return make_pool(request, context);
}

}  // namespace

std::unique_ptr<Op> make_pool(const PoolRequest& r, const Context& context) {
  check_range("mode", r.mode, 0, Index(PoolMode::kCount) - 1);
  const Index rank = Index(r.size.empty() ? r.kernel.size() : r.size.size());
  check_input(r.input, rank, context);
  if (is_8bit(r.input.type) && PoolMode(r.mode) != PoolMode::kMaximum) {
    require(rank == 2, "input is ", r.input.type, " with shape ", r.input.sizes,
            "; for a mean in 8 bits it must be [N, C, H, W]");
    const Axis y = quantized_axis(r, 0, context);
    return make_quantized_mean(r, y, quantized_axis(r, 1, context), context);
  }
  require(r.scales.empty() && !r.float_output, "scales or float_output was given for a ", r.input.type,
          " input; they are only for a mean of uint8 or int8");
  PoolAxis axes[3];
  for (Index i = 0; i < rank; ++i) axes[i] = r.size.empty() ? sliding_axis(r, i, context) : adaptive_axis(r, i);
  return make_window_pool(r.input, {axes, size_t(rank)}, PoolMode(r.mode), r.divisor, context, r.layout);
}

// Pools [N, C, ...] as torch does, into a channels-last output unless planes are faster and `channels_last` is False.
// `mode` is a PoolMode. With a `size` the windows are adaptive, and the kernel, stride, padding and dilation are not
// read. A mean of 8-bit images takes the scales and zero points of the input and the output.
const Operator operators::pool{
    "_pool(Tensor input, int mode, int[] kernel, int[] stride, int[] padding, int[] dilation, bool ceil_mode=False, "
    "int divisor=0, SymInt[] size=[-1], float[] scales=[], int[] zero_points=[0, 0], bool float_output=False, bool "
    "channels_last=False) -> "
    "Tensor",
    make};

}  // namespace armops
