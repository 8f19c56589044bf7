#include <cmath>

#include "expect.h"
#include "harness.h"
#include "invoke.h"
#include "layers.h"
#include "ops/convolution/form.h"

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

  void check_public(const Operator& op, const ArgumentList& geometry, const ArgumentList& options) const {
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
    const Array prepared =
        any_machine().run(operators::prepare_convolution, {weight, layer.groups, Index(form.code())});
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
  FloatCase test(LayerCase::random(Algorithm::kDirect));
  test.layer.fast_math = test.input.type == DType::kFloat16 && !one_in(3);
  const Packing packing = Packing(between(0, 2));
  if (one_in(3) || !can_pack(test.input.type, Index(packing)))
    return one_in(3) ? test.check_conv2d() : test.check_prepared({});
  test.check_prepared({.packing = packing});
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

const Suite kDepthwisePlanes("depthwise_planes", [] {
  const auto extent = [](Index kernel, Index dilation, Index outputs) {
    const Index stride = between(1, 2), span = dilation * (kernel - 1) + 1;
    const Index before = between(0, span), after = between(0, span);
    return Extent{greater(1, outputs * stride + span - before - after), kernel, stride, dilation, before, after};
  };
  const LayerCase layer{between(1, 2),
                        between(1, 9),
                        1,
                        between(1, 2),
                        extent(one_of({3, 5, 7}), 1, between(0, 24)),
                        extent(between(1, 7), one_of({1, 1, 3}), size_up_to(50, 300)),
                        Algorithm::kDepthwise};
  FloatCase test(layer, DType::kFloat32);
  while (test.input.strides.back() != 1) test.input = Array::random(DType::kFloat32, layer.input());
  test.check_prepared({Form::kDepthwise});
});

// Few outputs, from planes or from pixels.
const Suite kHeads("heads", [] {
  const LayerCase layer{
      between(1, 2),     1, size_up_to(20, 70), between(1, 4), {between(1, 12), 1}, {size_up_to(40, 400), 1},
      Algorithm::kDirect};
  const FloatCase test(layer, DType::kFloat32);
  one_in(2) ? test.check_conv2d() : test.check_prepared({});
});

// Few outputs with enough depth to give each a whole vector, which may be cut into parts.
const Suite kDeepHeads("deep_heads", [] {
  const auto extent = [] {
    return Extent{between(5, 9), one_of({1, 3, 5}), between(1, 2), 1, between(0, 2), between(0, 2)};
  };
  const Index inputs = one_in(10) ? between(44, 70) * 16 : between(1, 8) * 8;
  const LayerCase layer{between(1, 2), one_of({1, 1, 2}), inputs, between(1, 4), extent(),
                        extent(),      Algorithm::kDirect};
  FloatCase test(layer, one_of({DType::kFloat32, DType::kFloat16}));
  test.layer.fast_math = test.input.type == DType::kFloat16;
  test.check_prepared({.packing = test.layer.fast_math ? Packing::kOwnType : Packing::kFloat32});
});

// Few channels on images large enough to take vectors along their pixels, which may be long and only a few wide.
const Suite kThin("thin", [] {
  const auto extent = [](Index outputs) {
    const Index kernel = one_of({1, 2, 3, 3, 5}), stride = one_of({1, 1, 2}), dilation = one_of({1, 1, 2, 3});
    const Index span = dilation * (kernel - 1) + 1, before = between(0, span), after = between(0, span);
    return Extent{greater(1, outputs * stride + span - before - after), kernel, stride, dilation, before, after};
  };
  const Index few = between(0, 12), many = size_up_to(90, 600);
  const bool is_tall = one_in(3), is_depthwise = one_in(3);
  const LayerCase layer{between(1, 2),
                        is_depthwise ? between(2, 7) : 1,
                        is_depthwise ? 1 : between(1, 6),
                        is_depthwise ? between(1, 3) : one_of({1, 2, 3, 4, 18}),
                        extent(is_tall ? many : few),
                        extent(is_tall ? few : many),
                        is_depthwise ? Algorithm::kDepthwise : Algorithm::kDirect};
  FloatCase(layer).check_prepared({is_depthwise ? Form::kDepthwise : Form::kDirect});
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
  const bool half = test.allows_half() && side_of(tile) <= kMaxHalfSide;
  const Packing packing = half && one_in(2) ? Packing::kOwnType : Packing::kFloat32;
  test.check_prepared(
      {.kind = Form::kWinograd, .half = half, .tile = place, .packing = packing, .is_transient = one_in(3)});
});

// Most pixels are zeros, and the others are of very different sizes.
const Suite kWinogradLocally("winograd_locally", [] {
  const int place = int(between(0, kWinogradTileCount - 1));
  const WinogradTile tile = kWinogradTiles[place];
  const bool half = side_of(tile) <= kMaxHalfSide && one_in(2);
  LayerCase layer = LayerCase::random(Algorithm::kWinograd, tile);
  layer.fast_math = half || (tile.axes == 2 && side_of(tile) > kMaxAccurateSide);
  const DType type = half ? DType::kFloat16 : DType::kFloat32;
  const FloatCase test(layer, type);
  Values pixels(layer.y.input * layer.x.input), values = test.input.values();
  for (double& size : pixels) size = one_in(4) ? std::exp2(one_of({0, 0, 0, half ? 7 : 12, half ? 8 : 80})) : 0;
  for (size_t i = 0; i < values.size(); ++i) values[i] *= pixels[i % pixels.size()];
  const Array input = Array::of(type, layer.input(), values);
  const Array residual = one_in(2) ? Array{} : Array::random(type, layer.output());
  const auto magnitudes = [](const Array& array) {
    Values all = array.values();
    for (double& value : all) value = std::abs(value);
    return all;
  };
  const Values sums = layer.convolve(input.values(), test.weight.values(), {}), added = residual.values();
  const Values fields = layer.convolve(magnitudes(input), Values(count_of(layer.weight()), 1), {});

  const Shape integers = layer.integers(between(0, 2), ActivationKind::kIdentity);
  const Form form{Form::kWinograd, half, place, half && !one_in(4) ? Packing::kOwnType : Packing::kFloat32};
  const Array prepared =
      any_machine().run(operators::prepare_convolution, {test.weight, test.layer.groups, Index(form.code())});
  const double bound = (half ? 0.2 : layer.fast_math ? 1e-3 : 1e-4) / std::sqrt(layer.depth());
  for (const Machine& machine : every_machine()) {
    const Values got =
        machine.run(operators::conv2d_prepared, {input, prepared, integers, Array{}, residual, 0., 0.}).values();
    for (size_t i = 0; i < got.size(); ++i) {
      const double addend = residual ? added[i] : 0, rounding = fields[i] ? std::abs(addend) * (half ? 1e-3 : 2e-7) : 0;
      require(std::abs(got[i] - sums[i] - addend) <= bound * fields[i] + rounding, "element ", i, " is ", got[i],
              ", not ", sums[i] + addend, ", and its field adds up to ", fields[i]);
    }
  }
});

}  // namespace
}  // namespace armops::test
