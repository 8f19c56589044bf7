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

struct QuantizedCase {
  LayerCase layer;
  Array input = Array::random(one_of({DType::kUInt8, DType::kInt8}), layer.input());
  Array weight = Array::random(one_of({input.type, DType::kInt8}), layer.weight());
  Array bias = one_in(4) ? Array{} : Array::random(DType::kInt32, {layer.outputs()});
  Encoding of_input = random_encoding(input.type, 0.0237f), of_output = random_encoding(input.type, 0.0713f);
  Encoding of_weight = random_encoding(weight.type, float(0.02 / std::sqrt(layer.depth())));
  Encoding of_residual = random_encoding(input.type, 0.031f);
  Values weight_scales = Values(layer.outputs(), of_weight.scale);
  Array channel_scales = {};

  explicit QuantizedCase(const LayerCase& shape) : layer(shape) {
    // Two zero points far from the middle would saturate every long sum.
    if (layer.depth() > 30 || one_in(2)) of_weight.zero_point = lowest_8bit(weight.type) + 128 + one_of({0, 0, -3, 2});
    if (one_in(2)) return;
    for (double& scale : weight_scales) scale = float(scale * double(between(50, 150)) / 100);
    // A ratio above one shifts left.
    if (one_in(4)) weight_scales[between(0, layer.outputs() - 1)] = 5;
    channel_scales = Array::of(DType::kFloat32, {layer.outputs()}, weight_scales);
  }

  Values sums() const {
    const auto centred = [](const Array& array, const Encoding& e) {
      return real_values(array, {e.type, 1, e.zero_point});
    };
    return layer.convolve(centred(input, of_input), centred(weight, of_weight), bias.values());
  }

  Values fixed_point_result(const Activation& clamp) const {
    const double lowest = lowest_8bit(input.type);
    const auto bound = [&](double far) {
      return std::clamp(std::round(activate(clamp, far) / of_output.scale) + of_output.zero_point, lowest,
                        lowest + 255);
    };
    Values values = sums();
    for (Index i = 0; i < Index(values.size()); ++i) {
      const float ratio = of_input.scale * float(weight_scales[layer.channel_of(i)]) / of_output.scale;
      values[i] =
          std::clamp(double(requantize(int64_t(values[i]), ratio) + of_output.zero_point), bound(-1e9), bound(1e9));
    }
    return values;
  }

  ArgumentList prepared_arguments(const Activation& f, const Array& residual, bool float_output) const {
    const Shape integers = layer.integers(between(0, 2), f.kind);
    const Machine machine = any_machine();
    const Index form = machine.plan(operators::best_form, layer.query(input, weight)).form;
    const Values scales{of_input.scale, of_weight.scale, of_output.scale, of_residual.scale};
    const Shape zero_points{of_input.zero_point, of_weight.zero_point, of_output.zero_point, of_residual.zero_point};
    const Array prepared = machine.run(operators::prepare_conv2d, {weight, integers, form});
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
    for (const Machine& machine : every_machine()) {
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
    for (const Machine& machine : every_machine()) {
      agreement.check(*machine.kernels, machine.run(operators::conv2d_int8, arguments), f);
    }
    expect_encoded(agreement.result(), real, f, float_output ? Encoding{DType::kFloat32, 1, 0} : of_output);
  }

  void check() const { one_in(3) ? check_real_epilogue() : check_fixed_point(); }
};

const Suite kDirect("direct_8bit", [] { QuantizedCase(LayerCase::random(Algorithm::kDirect)).check(); });
const Suite kDepthwise("depthwise_8bit", [] { QuantizedCase(LayerCase::random(Algorithm::kDepthwise)).check(); });
const Suite kDepthwise3x3("depthwise_3x3_8bit", [] {
  QuantizedCase test(LayerCase::depthwise_3x3());
  test.of_weight.zero_point = lowest_8bit(test.weight.type) + 128;  // The 3x3 kernel takes only symmetric weights.
  test.check_fixed_point();
});

}  // namespace
}  // namespace armops::test
