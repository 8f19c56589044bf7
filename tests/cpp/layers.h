// Random convolutions, and what they should give.
#pragma once

#include "invoke.h"
#include "ops/convolution/choose.h"

namespace armops::test {

struct Extent {
  Index input, kernel, stride = 1, dilation = 1, before = 0, after = 0;

  Index output() const { return (input + before + after - dilation * (kernel - 1) - 1) / stride + 1; }
};

struct LayerCase {
  Index batch, groups, group_inputs, group_outputs;
  Extent y, x;
  Algorithm algorithm;
  bool fast_math = false;

  // Some have many channels or a large image, so that they cross the drivers' blocks.
  static LayerCase random(Algorithm algorithm, WinogradTile tile = {});
  // These have kernels of their own, with a case for each edge and each size of tile.
  static LayerCase depthwise_3x3();

  Index outputs() const { return groups * group_outputs; }
  Index depth() const { return group_inputs * y.kernel * x.kernel; }
  Shape input() const { return {batch, groups * group_inputs, y.input, x.input}; }
  Shape weight() const { return {outputs(), group_inputs, y.kernel, x.kernel}; }
  Shape output() const { return {batch, outputs(), y.output(), x.output()}; }
  Index channel_of(Index output_index) const { return output_index / (y.output() * x.output()) % outputs(); }

  Shape stride() const { return {y.stride, x.stride}; }
  Shape padding() const { return {x.before, x.after, y.before, y.after}; }
  Shape dilation() const { return {y.dilation, x.dilation}; }
  // The `layer` argument of the operators in ops/compat/.
  Shape integers(Index layout, ActivationKind activation) const;

  // The arguments of best_form.
  ArgumentList query(const Array& input, const Array& weight) const;

  // `bias` may be empty.
  Values convolve(const Values& input, const Values& weight, const Values& bias) const;
};

}  // namespace armops::test
