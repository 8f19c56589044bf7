#include <cmath>

#include "ops/convolution/form.h"
#include "expect.h"
#include "harness.h"
#include "invoke.h"
#include "layers.h"

namespace armops::test {
namespace {

DType random_float_type() { return one_of({DType::kFloat32, DType::kFloat32, DType::kFloat16, DType::kBFloat16}); }

struct FloatCase {
  LayerCase layer;
  Array input, weight, bias;
  Activation f = random_activation();

  explicit FloatCase(const LayerCase& shape, DType type = random_float_type())
      : layer(shape),
        input(Array::random(type, layer.input())),
        weight(Array::random(type, layer.weight(), 1 / std::sqrt(layer.depth()))),
        bias(one_in(4) ? Array{} : Array::random(type, {layer.outputs()})) {}

  Values sums() const { return layer.convolve(input.values(), weight.values(), bias.values()); }

  void check_public(Operator* op, const ArgumentList& geometry, const ArgumentList& options) const {
    ArgumentList arguments{input, weight, bias};
    for (const ArgumentList& part : {geometry, {Index(f.kind), double(f.a), double(f.b)}, options}) {
      arguments.insert(arguments.end(), part.begin(), part.end());
    }
    const Values expected = sums();
    for (const Machine& machine : every_machine())
      expect_activated(machine.run(op, arguments), expected, f, layer.fast_math);
  }

  void check_conv2d() const {
    check_public(operators::conv2d, {layer.stride(), layer.padding(), layer.dilation(), layer.groups},
                 {layer.fast_math, Index(layer.algorithm), Values{}, Shape(3), Array{}});
  }

  // Weights prepared on one instruction set must serve the others.
  void check_prepared(Form form) const {
    const Shape integers = layer.integers(between(0, 2), f.kind);
    const Array prepared = any_machine().run(operators::prepare_conv2d, {weight, integers, Index(form.code())});
    const Array residual = one_in(2) ? Array{} : Array::random(input.type, layer.output());
    Values expected = sums();
    const Values added = residual.values();
    for (size_t i = 0; i < added.size(); ++i) expected[i] += added[i];
    const ArgumentList arguments{input, prepared, integers, bias, residual, double(f.a), double(f.b)};
    for (const Machine& machine : every_machine()) {
      expect_activated(machine.run(operators::conv2d_prepared, arguments), expected, f, layer.fast_math);
    }
  }

  bool allows_half() const { return layer.fast_math && input.type == DType::kFloat16; }
};

const Suite kChosen("conv2d", [] {
  FloatCase test(LayerCase::random(Algorithm{}));
  test.layer.fast_math = one_in(3);
  test.check_conv2d();
});

const Suite kDirect("direct", [] {
  const FloatCase test(LayerCase::random(Algorithm::kDirect));
  one_in(3) ? test.check_conv2d() : test.check_prepared({});
});

const Suite kDepthwise("depthwise", [] {
  FloatCase test(LayerCase::random(Algorithm::kDepthwise));
  LayerCase& layer = test.layer;
  if (!one_in(3)) {
    layer.fast_math = one_in(2);
    return test.check_prepared({Form::kDepthwise, test.allows_half()});
  }
  const Shape padding = layer.padding();
  const bool ceil_mode = one_in(2);
  if (ceil_mode) layer.y.after += layer.y.stride - 1, layer.x.after += layer.x.stride - 1;
  test.check_public(operators::depthwise_native, {layer.stride(), padding, layer.dilation()},
                    {ceil_mode, Values{}, Shape(3), Array{}});
});

const Suite kDepthwise3x3("depthwise_3x3", [] {
  FloatCase test(LayerCase::depthwise_3x3());
  test.layer.fast_math = one_in(2);
  test.check_prepared({Form::kDepthwise, test.allows_half()});
});

const Suite kWinograd("winograd", [] {
  const int place = int(between(0, kWinogradTileCount - 1));
  const WinogradTile tile = kWinogradTiles[place];
  FloatCase test(LayerCase::random(Algorithm::kWinograd, tile));
  const LayerCase& layer = test.layer;
  test.layer.fast_math = (tile.axes == 2 && side_of(tile) > kMaxAccurateSide) || one_in(2);
  if (!layer.fast_math && one_in(3)) {
    Values values = test.input.values();
    for (Index i = between(1, 3); i > 0; --i)
      values[between(0, values.size() - 1)] = one_of({NAN, INFINITY, -INFINITY});
    test.input = Array::of(test.input.type, layer.input(), values);
    test.f = random_clamp();
  }
  if (layer.groups == 1 && layer.dilation() == Shape{1, 1} && one_in(2)) {
    return test.check_public(operators::winograd_conv2d, {layer.padding()}, {layer.fast_math, Index(tile.outputs)});
  }
  test.check_prepared({Form::kWinograd, test.allows_half() && side_of(tile) <= kMaxHalfSide, place});
});

// A layer that reads what `before` writes.
LayerCase random_after(const LayerCase& before) {
  const auto extent = [](Index input) {
    Extent result{input, one_of({1, 3, 3, 5}), one_of({1, 1, 2, 3}), one_in(6) ? 2 : 1};
    const Index span = (result.kernel - 1) * result.dilation + 1;
    // Some bands lie wholly in the padding.
    result.before = one_in(4) ? between(0, 8) : span / 2;
    result.after = greater(span - input - result.before, one_in(4) ? between(0, 8) : span / 2);
    return result;
  };
  const Index channels = before.outputs();
  const Extent y = extent(before.y.output()), x = extent(before.x.output());
  if (channels > 16 || one_in(2)) return {before.batch, channels, 1, 1, y, x, Algorithm::kDepthwise};
  return {before.batch, 1, channels, between(1, 20), y, x, Algorithm::kDirect};
}

// The reference for each layer starts from the result of the layers before, run one by one.
const Suite kChain("chain", [] {
  const bool has_bands = one_in(4);
  const Extent y{has_bands ? between(20, 50) : between(1, 12), 1}, x{has_bands ? between(30, 60) : between(1, 12), 1};
  LayerCase layer{between(1, has_bands ? 2 : 5), 1, between(1, 4), between(1, has_bands ? 150 : 24), y, x, {}};
  const Array input = Array::random(DType::kFloat32, layer.input());
  Array image = input, residual;
  Shape layers;
  Values activations, expected;
  ArgumentList operands;
  Activation f{};
  for (Index left = between(2, 3); left > 0; --left, layer = random_after(layer)) {
    const FloatCase link(layer, DType::kFloat32);
    f = left > 1 ? random_clamp() : random_activation();
    const Shape integers = layer.integers(between(0, 2), f.kind);
    const Form form{layer.algorithm == Algorithm::kDepthwise ? Form::kDepthwise : Form::kDirect};
    const Array prepared = any_machine().run(operators::prepare_conv2d, {link.weight, integers, Index(form.code())});
    layers.insert(layers.end(), integers.begin(), integers.end());
    activations.insert(activations.end(), {f.a, f.b});
    operands.insert(operands.end(), {prepared, link.bias});
    if (left > 1) {
      image = any_machine().run(operators::conv2d_prepared,
                                {image, prepared, integers, link.bias, Array{}, double(f.a), double(f.b)});
      continue;
    }
    expected = layer.convolve(image.values(), link.weight.values(), link.bias.values());
    if (one_in(2)) residual = Array::random(DType::kFloat32, layer.output());
  }
  const Values added = residual.values();
  for (size_t i = 0; i < added.size(); ++i) expected[i] += added[i];
  ArgumentList arguments{input, layers, activations, residual};
  arguments.insert(arguments.end(), operands.begin(), operands.end());
  arguments.resize(10, Array{});
  for (const Machine& machine : every_machine()) {
    expect_activated(machine.run(operators::conv2d_chain, arguments), expected, f);
  }
});

}  // namespace
}  // namespace armops::test
