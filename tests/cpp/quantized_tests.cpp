#include <algorithm>
#include <cmath>

#include "expect.h"
#include "harness.h"
#include "invoke.h"
#include "layers.h"

namespace armops::test {
namespace {

// Steps 2 to 4 of the requantisation in docs/accuracy.md.
int64_t requantize(int64_t sum, float ratio) {
  int exponent;
  const int64_t multiplier = std::llround(std::frexp(double(ratio), &exponent) * 0x1p31);
  const int64_t high = int64_t((__int128(sum << std::max(exponent, 0)) * multiplier + (1 << 30)) >> 31);
  const int64_t divisor = int64_t(1) << std::max(-exponent, 0), size = (std::abs(high) + divisor / 2) / divisor;
  return high < 0 ? -size : size;
}

// The cheaper one of quantised models.
int64_t requantize_once(int64_t sum, float ratio) {
  int exponent;
  std::frexp(double(ratio), &exponent);
  const int left = std::max(exponent, 0);
  const int64_t shifted = std::clamp<int64_t>(sum * (int64_t(1) << left), INT32_MIN, INT32_MAX);
  return (shifted * std::llround(std::ldexp(double(ratio), 31 - left)) + (1 << 30)) >> 31;
}

Shape random_table() {
  Shape table{between(-40, 0)};
  for (int i = 0; i < 32; ++i) table.push_back(between(INT16_MIN, INT16_MAX));
  for (int i = 0; i < 32; ++i) table.push_back(between(INT8_MIN, INT8_MAX));
  return table;
}

int64_t look_up(const Shape& table, int64_t unbounded) {
  const int64_t position = std::clamp<int64_t>(unbounded, INT16_MIN, INT16_MAX);
  const int64_t segment = std::clamp<int64_t>((position >> 8) - table[0], 0, 31);
  return int16_t(table[1 + segment] + table[33 + segment] * ((position & 255) - 128)) >> 8;
}

struct QuantizedCase {
  LayerCase layer;
  DType type;
  Array input = Array::random(type, layer.input());
  Array weight = Array::random(one_of({input.type, DType::kInt8}), layer.weight());
  Array bias = one_in(4) ? Array{} : Array::random(DType::kInt32, {layer.outputs()});
  Encoding of_input = random_encoding(input.type, 0.0237f), of_output = random_encoding(input.type, 0.0713f);
  Encoding of_weight = random_encoding(weight.type, float(0.02 / std::sqrt(layer.depth())));
  Encoding of_residual = random_encoding(input.type, 0.031f);
  Values weight_scales = Values(layer.outputs(), of_weight.scale);
  Array channel_scales = {};
  bool keeps_plans = false;

  explicit QuantizedCase(const LayerCase& shape, DType input_type = one_of({DType::kUInt8, DType::kInt8}))
      : layer(shape), type(input_type) {
    // Two zero points far from the middle would saturate every long sum.
    if (layer.depth() > 30 || one_in(2)) of_weight.zero_point = lowest_8bit(weight.type) + 128 + one_of({0, 0, -3, 2});
    if (one_in(2)) return;
    for (double& scale : weight_scales) scale = float(scale * double(between(50, 150)) / 100);
    // A ratio above one shifts left.
    if (one_in(4)) weight_scales[between(0, layer.outputs() - 1)] = 5;
    channel_scales = Array::of(DType::kFloat32, {layer.outputs()}, weight_scales);
  }

  std::vector<Machine> machines() const {
    std::vector<Machine> all = every_machine();
    for (Machine& machine : all) machine.keeps_plans = keeps_plans;
    return all;
  }

  Values sums() const {
    const auto centred = [](const Array& array, const Encoding& e) {
      return real_values(array, {e.type, 1, e.zero_point});
    };
    return layer.convolve(centred(input, of_input), centred(weight, of_weight), bias.values());
  }

  double clamped(int64_t steps, const Activation& clamp) const {
    const double lowest = lowest_8bit(input.type);
    const auto bound = [&](double far) {
      return std::clamp(std::round(activate(clamp, far) / of_output.scale) + of_output.zero_point, lowest,
                        lowest + 255);
    };
    return std::clamp(double(steps + of_output.zero_point), bound(-1e9), bound(1e9));
  }

  Values fixed_point_result(const Activation& clamp) const {
    Values values = sums();
    for (Index i = 0; i < Index(values.size()); ++i) {
      const float ratio = of_input.scale * float(weight_scales[layer.channel_of(i)]) / of_output.scale;
      values[i] = clamped(requantize(int64_t(values[i]), ratio), clamp);
    }
    return values;
  }

  ArgumentList prepared_arguments(const Activation& f, const Array& residual, bool float_output) const {
    const Shape integers = layer.integers(between(0, 2), f.kind);
    const Machine machine = any_machine();
    const Index form = machine.plan(operators::best_form, layer.query(input, weight)).form;
    const Values scales{of_input.scale, of_weight.scale, of_output.scale, of_residual.scale};
    const Shape zero_points{of_input.zero_point, of_weight.zero_point, of_output.zero_point, of_residual.zero_point};
    const Array prepared = machine.run(operators::prepare_convolution, {weight, layer.groups, form});
    return {input, prepared, integers,    scales,      zero_points, channel_scales,
            bias,  residual, double(f.a), double(f.b), float_output};
  }

  ArgumentList public_arguments(const Activation& f) const {
    const Values scales{of_input.scale, of_weight.scale, of_output.scale};
    const Shape zero_points{of_input.zero_point, of_weight.zero_point, of_output.zero_point};
    return {input,        weight,        bias,          layer.stride(), layer.padding(), layer.dilation(),
            layer.groups, Index(f.kind), double(f.a),   double(f.b),    false,           Index(layer.algorithm),
            scales,       zero_points,   channel_scales};
  }

  void check_fixed_point() const {
    const Activation clamp = random_clamp();
    const Values expected = fixed_point_result(clamp);
    const bool prepares = one_in(2);
    const ArgumentList arguments = prepares ? prepared_arguments(clamp, {}, false) : public_arguments(clamp);
    for (const Machine& machine : machines()) {
      expect_equal(machine.run(prepares ? operators::conv2d_int8 : operators::conv2d, arguments), expected);
    }
  }

  void check_real_epilogue() const {
    const bool float_output = one_in(2);
    const Activation f = float_output ? random_activation() : random_clamp();
    const Array residual = float_output && one_in(2) ? Array{} : Array::random(input.type, layer.output());
    const Values added = real_values(residual, of_residual);
    Values real = sums();
    for (Index i = 0; i < Index(real.size()); ++i) {
      real[i] = real[i] * of_input.scale * weight_scales[layer.channel_of(i)] + (residual ? added[i] : 0);
    }
    const ArgumentList arguments = prepared_arguments(f, residual, float_output);
    Agreement agreement;
    for (const Machine& machine : machines()) {
      agreement.check(*machine.kernels, machine.run(operators::conv2d_int8, arguments), f);
    }
    expect_encoded(agreement.result(), real, f, float_output ? Encoding{DType::kFloat32, 1, 0} : of_output);
  }

  void check_rounding_once() const {
    const bool has_table = one_in(3);
    const Activation clamp = has_table ? Activation{} : random_clamp();
    const Array residual = !has_table && one_in(2) ? Array::random(type, layer.output()) : Array{};
    const Shape table = has_table ? random_table() : Shape{0};
    const float step = has_table ? of_output.scale * float(between(4, 12)) : 0;
    const float unit = has_table ? step / 256 : residual ? of_output.scale / 16 : of_output.scale;
    const int64_t multiplier = std::lround(of_residual.scale / of_output.scale * 2048);
    const auto sixteenths = [&](double value) { return (int64_t(value) * multiplier + 64) >> 7; };
    const Values added = residual.values();
    Values expected = sums();
    for (Index i = 0; i < Index(expected.size()); ++i) {
      const float ratio = of_input.scale * float(weight_scales[layer.channel_of(i)]) / unit;
      int64_t scaled = requantize_once(int64_t(expected[i]), ratio);
      if (residual) scaled = (scaled + sixteenths(added[i]) - sixteenths(of_residual.zero_point) + 8) >> 4;
      expected[i] = has_table ? double(look_up(table, scaled)) : clamped(scaled, clamp);
    }

    const ArgumentList older = prepared_arguments(clamp, residual, false);
    ArgumentList arguments = layer.query(input, weight);
    arguments.resize(arguments.size() - 2);  // Those that only best_form takes.
    arguments[1] = older[1];
    arguments.back() = Index(one_of({0, 1, 1}));
    arguments.insert(arguments.begin() + 2, {bias, residual});
    arguments.insert(arguments.end(), {Index(clamp.kind), double(clamp.a), double(clamp.b), Array{}, false, Array{},
                                       older[3], older[4], channel_scales, false, true, table, double(step)});
    for (const Machine& machine : machines()) expect_equal(machine.run(operators::convolution, arguments), expected);
  }

  void make_weights_symmetric() { of_weight.zero_point = lowest_8bit(weight.type) + 128; }

  void check() const { one_in(3) ? check_real_epilogue() : check_fixed_point(); }
};

const Suite kDirect("direct_8bit", [] { QuantizedCase(LayerCase::random(Algorithm::kDirect)).check(); });
const Suite kDepthwise("depthwise_8bit", [] { QuantizedCase(LayerCase::random(Algorithm::kDepthwise)).check(); });
const Suite kSliding("depthwise_sliding_8bit", [] {
  LayerCase layer = LayerCase::depthwise_3x3();
  layer.groups = 4 * between(1, 40);
  for (Extent* axis : {&layer.y, &layer.x}) axis->input += 2 * axis->dilation;
  if (one_in(2)) layer.y.kernel = layer.x.kernel = 5;
  const bool rounds_once = one_in(2);
  QuantizedCase test(layer, rounds_once || one_in(2) ? DType::kInt8 : DType::kUInt8);
  test.make_weights_symmetric();  // The sliding kernels take no others.
  rounds_once ? test.check_rounding_once() : test.check_fixed_point();
});
// Every plan is kept here. Values at the ends of their range make the largest sums, which the products wrap around.
const Suite kWinograd("winograd_8bit", [] {
  const bool is_extreme = one_in(8);
  const Index inputs = is_extreme ? one_of({224, 240}) : 16 * between(1, 4);
  const auto axis = [] { return Extent{between(6, 13), 3, 1, 1, between(0, 2), between(0, 2)}; };
  const LayerCase layer{between(1, 2),        1, inputs, between(17, is_extreme ? 32 : 80), axis(), axis(),
                        Algorithm::kAutomatic};
  const bool rounds_once = one_in(2);
  QuantizedCase test(layer, rounds_once || one_in(2) ? DType::kInt8 : DType::kUInt8);
  test.make_weights_symmetric();
  test.keeps_plans = true;
  if (is_extreme) {
    for (Array* array : {&test.input, &test.weight})
      *array = Array::of(array->type, array->sizes, Values(array->values().size(), lowest_8bit(array->type)));
  }
  rounds_once ? test.check_rounding_once() : test.check();
});

// Kernels that multiply bytes skip the padding of these.
const Suite kBorders("borders_8bit", [] {
  const Index stride = one_of({1, 1, 2});
  const auto axis = [&](Index least) { return Extent{between(least, 19), 3, stride, 1, between(0, 1), between(0, 1)}; };
  const Index outputs = one_in(8) ? between(257, 290) : between(1, 80);
  const LayerCase layer{between(1, 3), 1, 16 * between(1, 3), outputs, axis(3), axis(6 * stride), Algorithm::kDirect};
  const bool rounds_once = one_in(2);
  QuantizedCase test(layer, rounds_once || one_in(2) ? DType::kInt8 : DType::kUInt8);
  test.make_weights_symmetric();
  test.keeps_plans = true;
  rounds_once ? test.check_rounding_once() : test.check();
});

const Suite kRoundingOnce("rounding_once_8bit", [] {
  QuantizedCase test(LayerCase::random(one_in(4) ? Algorithm::kDepthwise : Algorithm::kDirect), DType::kInt8);
  if (!one_in(4)) test.make_weights_symmetric();
  test.check_rounding_once();
});

const Suite kGate("gate_8bit", [] {
  const Shape sizes{between(1, 3), size_up_to(40, 200), size_up_to(5, 20), size_up_to(9, 90)};
  const Array input = Array::random(DType::kInt8, sizes);
  const Array gate = Array::random(DType::kFloat32, {sizes[0], sizes[1], 1, 1}, .7);
  const Encoding from = random_encoding(DType::kInt8, 0.031f);
  const Encoding to = random_encoding(DType::kInt8, from.scale / one_of({.3f, 1.f, 1.7f, 9.f, 128.f}));
  const float ratio = from.scale / to.scale;
  const int shift = std::max(0, int(std::ceil(std::log2(ratio))));
  const Values factors = broadcast(gate.values(), gate.sizes, sizes);
  Values expected = input.values();
  for (size_t i = 0; i < expected.size(); ++i) {
    const float exact = std::clamp(float(factors[i]), 0.f, 1.f) * std::ldexp(ratio, 15 - shift);
    const int64_t multiplier = std::min<int64_t>(std::llrint(exact), INT16_MAX);
    const int64_t steps = ((int64_t(expected[i]) - from.zero_point) * (multiplier << shift) + (1 << 14)) >> 15;
    expected[i] = double(within(steps + to.zero_point, INT8_MIN, INT8_MAX));
  }
  const ArgumentList arguments{input, gate, Values{from.scale, to.scale}, Shape{from.zero_point, to.zero_point}};
  for (const Machine& machine : every_machine()) expect_equal(machine.run(operators::gate, arguments), expected);
});

}  // namespace
}  // namespace armops::test
