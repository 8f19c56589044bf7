#include "expect.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "harness.h"

namespace armops::test {
namespace {

void expect_within(const Array& result, const Values& expected, double allowed) {
  const Values found = result.values();
  require(found.size() == expected.size(), "the result has ", found.size(), " values, not ", expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    const bool is_right = std::isnan(expected[i])
                              ? std::isnan(found[i])
                              : found[i] == expected[i] || std::abs(found[i] - expected[i]) <= allowed;
    require(is_right, "value ", i, " of ", Integers(result.sizes), " is ", found[i], ", not ", expected[i], " within ",
            allowed);
  }
}

double tolerance(DType type, bool fast_math) {
  if (type == DType::kBFloat16) return 8e-3;
  return type == DType::kFloat16 ? (fast_math ? 2e-2 : 1e-3) : (fast_math ? 1e-4 : 1e-5);
}

}  // namespace

DType mostly_float32() { return one_in(4) ? one_of({DType::kFloat16, DType::kBFloat16}) : DType::kFloat32; }

Activation random_clamp() {
  using enum ActivationKind;
  return one_of<Activation>({{kIdentity, 0, 0}, {kRelu, 0, 0}, {kHardtanh, -0.5f, 2}});
}

Activation random_activation() {
  const auto kind = ActivationKind(between(0, Index(ActivationKind::kCount) - 1));
  if (one_in(2) || kind == ActivationKind::kSqrt) return random_clamp();
  return {kind, 0.75f, kind == ActivationKind::kSoftplus ? 20 : 1.25f};
}

double activate(const Activation& activation, double x) {
  const double a = activation.a, b = activation.b;
  switch (activation.kind) {
    using enum ActivationKind;
    case kRelu:
      return x < 0 ? 0 : x;
    case kHardtanh:
      return std::clamp(x, a, b);
    case kLeakyRelu:
      return x > 0 ? x : a * x;
    case kElu:
      return x > 0 ? x : a * std::expm1(x);
    case kSoftplus:
      return a * x > b ? x : std::log1p(std::exp(a * x)) / a;
    case kSigmoid:
      return 1 / (1 + std::exp(-x));
    case kTanh:
      return a * std::tanh(b * x);
    case kHardsigmoid:
      return std::clamp(x / 6 + 0.5, 0., 1.);
    case kHardswish:
      return x * std::clamp(x / 6 + 0.5, 0., 1.);
    case kSilu:
      return x / (1 + std::exp(-x));
    case kGelu:
      return x * std::erfc(-x / std::sqrt(2.)) / 2;
    case kGeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case kAbs:
      return std::abs(x);
    case kSquare:
      return x * x;
    case kSqrt:
      return std::sqrt(x);
    case kLinear:
      return a * x + b;
    default:
      return x;
  }
}

Encoding random_encoding(DType type, float scale) {
  return is_8bit(type) ? Encoding{type, scale, int32_t(lowest_8bit(type) + between(0, 255))} : Encoding{type, 1, 0};
}

Values real_values(const Array& array, const Encoding& encoding) {
  Values values = array.values();
  for (double& value : values) value = (value - encoding.zero_point) * encoding.scale;
  return values;
}

static void expect_near(const Array& result, const Values& sums, const Activation& activation, double bound) {
  // Operands are scaled so that a typical sum is 1. That is the floor, since a few outputs may all have cancelled.
  double largest = 1;
  Values expected;
  for (const double sum : sums) {
    expected.push_back(activate(activation, sum));
    if (std::isfinite(sum)) largest = std::max({largest, std::abs(sum), std::abs(expected.back())});
  }
  expect_within(result, expected, bound * largest);
}

void expect_activated(const Array& result, const Values& sums, const Activation& activation, bool fast_math) {
  expect_near(result, sums, activation, tolerance(result.type, fast_math));
}

void expect_reduced(const Array& result, const Values& sums, const Activation& activation, DType precision) {
  expect_near(result, sums, activation, tolerance(precision, true));
}

void expect_equal(const Array& result, const Values& expected) { expect_within(result, expected, 0); }

void expect_encoded(const Array& result, const Values& real, const Activation& activation, const Encoding& encoding) {
  require(result.type == encoding.type, "the result is ", result.type, ", not ", encoding.type);
  if (!is_8bit(encoding.type)) return expect_activated(result, real, activation);
  const double lowest = lowest_8bit(encoding.type);
  Values steps;
  for (const double value : real) {
    steps.push_back(
        std::clamp(activate(activation, value) / encoding.scale + encoding.zero_point, lowest, lowest + 255));
  }
  // Near a tie, float32 cannot tell which value is nearest.
  expect_within(result, steps, 0.501);
}

void Agreement::check(const Kernels& kernels, const Array& result, const Activation& last) {
  if (!first_) first_ = result;
  const Values first = first_.values();
  if (is_clamp(last) || std::string_view(kernels.name) != "portable") return expect_equal(result, first);
  double largest = 1;
  for (const double value : first) largest = std::max(largest, std::abs(value));
  expect_within(result, first, 1e-6 * largest);
}

}  // namespace armops::test
