#include "layers.h"

#include "harness.h"

namespace armops::test {
namespace {

Extent random_extent(Index kernel, Index stride, Index dilation, bool is_large) {
  Extent extent{0, kernel, stride, dilation};
  if (one_in(2)) {
    extent.before = extent.after = dilation * (kernel / 2);
  } else if (one_in(2)) {
    extent.before = between(0, 5), extent.after = between(0, 5);
  }
  const Index smallest = greater(1, dilation * (kernel - 1) + 1 - extent.before - extent.after);
  extent.input = smallest - 1 + (is_large ? between(1, 200) : size_up_to(14, 40));
  return extent;
}

LayerCase of_any_cost(Algorithm algorithm, WinogradTile tile, bool is_large) {
  LayerCase layer{size_up_to(2, 5), one_in(4) ? between(2, 4) : 1, size_up_to(20, 600), size_up_to(40, 300), {}, {},
                  algorithm};
  if (one_in(5)) layer.group_inputs = between(1, 4);
  if (algorithm == Algorithm::kDepthwise) {
    layer.groups = size_up_to(50, 600), layer.group_inputs = 1, layer.group_outputs = one_in(3) ? size_up_to(4, 20) : 1;
  }
  Index height = one_of({1, 3, 3, 5, 7}), width = height, down = one_of({1, 1, 2}), across = down;
  if (one_in(4)) height = between(1, 9), width = between(1, 9), down = between(1, 4), across = between(1, 4);
  if (algorithm == Algorithm::kWinograd) {
    height = width = tile.taps, down = across = 1;
    if (tile.axes == 1) (one_in(2) ? height : width) = 1;
  }
  const bool is_dilated = one_in(4);
  layer.y = random_extent(height, down, is_dilated ? between(1, 3) : 1, is_large);
  layer.x = random_extent(width, across, is_dilated ? between(1, 3) : 1, is_large);
  return layer;
}

}  // namespace

LayerCase LayerCase::random(Algorithm algorithm, WinogradTile tile) {
  const bool is_large = one_in(20);
  while (true) {
    const LayerCase layer = of_any_cost(algorithm, tile, is_large);
    const Index cost =
        count_of(layer.output()) * (layer.depth() + 16) + 16 * (count_of(layer.input()) + count_of(layer.weight()));
    if (cost < (is_large ? 12'000'000 : 2'000'000)) return layer;
  }
}

LayerCase LayerCase::depthwise_3x3() {
  const Index stride = between(1, 2), dilation = one_of({1, 1, 2});
  const auto extent = [&](Index max_outputs) {
    const Index before = between(0, dilation), after = between(0, dilation);
    return Extent{2 * dilation - before - after + between(1, max_outputs * stride), 3, stride, dilation, before, after};
  };
  return {between(1, 2), between(1, 50), 1, 1, extent(8), extent(16), Algorithm::kDepthwise};
}

Shape LayerCase::integers(Index layout, ActivationKind activation) const {
  return {outputs(), group_inputs,     y.kernel,  x.kernel, y.stride,         x.stride,
          x.before,  x.after,          y.before,  y.after,  y.dilation,       x.dilation,
          groups,    Index(algorithm), fast_math, layout,   Index(activation)};
}

ArgumentList LayerCase::query(const Array& input, const Array& weight) const {
  const Shape sides{y.before, y.after, x.before, x.after};
  return {input, weight,   this->weight(),   stride(),  sides,    dilation(), groups,
          false, Shape{0}, Index(algorithm), fast_math, Index(0), Index(0),   0.};
}

Values LayerCase::convolve(const Values& input, const Values& weight, const Values& bias) const {
  const Index height = y.output(), width = x.output();
  Values sums(count_of(output()));
  for (Index i = 0; i < Index(sums.size()); ++i) {
    const Index channel = channel_of(i), image = i / (height * width * outputs());
    const double* planes = &input[(image * groups + channel / group_outputs) * group_inputs * y.input * x.input];
    double sum = bias.empty() ? 0 : bias[channel];
    for (Index tap = 0; tap < y.kernel * x.kernel; ++tap) {
      const Index row = i / width % height * y.stride + tap / x.kernel * y.dilation - y.before;
      const Index column = i % width * x.stride + tap % x.kernel * x.dilation - x.before;
      if (row < 0 || row >= y.input || column < 0 || column >= x.input) continue;
      for (Index c = 0; c < group_inputs; ++c) {
        sum +=
            planes[(c * y.input + row) * x.input + column] * weight[channel * depth() + c * y.kernel * x.kernel + tap];
      }
    }
    sums[i] = sum;
  }
  return sums;
}

}  // namespace armops::test
