// Each activation's formula, on one vector or on a batch of them.
#pragma once

#include "kernels/elementwise/batch.h"

namespace armops {
namespace {

template <class... Rest>
ARMOPS_INLINE F32 polynomial(F32 x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat<F32>(constant);
  } else {
    return multiply_add(polynomial(x, rest...), x, splat<F32>(constant));
  }
}

// e^x = power * (1 + excess) / kLift. It is for x <= 0, which cannot overflow.
struct Exponential {
  // Keeps the power a normal number wherever e^x is not zero in float32.
  static constexpr float kLift = 0x1p32f;
  F32 power, excess;

  ARMOPS_INLINE explicit Exponential(F32 x) {
    constexpr float kRounder = 0x1.8p23f + 127 + 32;
    // At this bound the exponent's bits are zero, and so is the power.
    x = at_least(x, splat<F32>(-110));
    const F32 biased = multiply_add(x, splat<F32>(1.44269504f), splat<F32>(kRounder)), n = biased - kRounder;
    const F32 r = multiply_add(n, splat<F32>(2.12194440e-4f), multiply_add(n, splat<F32>(-0.693359375f), x));
    power = F32(U32(biased) << 23);
    excess = multiply_add(polynomial(r, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f), r * r, r);
  }
  ARMOPS_INLINE F32 value() const { return multiply_add(power, excess, power) * (1 / kLift); }
  ARMOPS_INLINE F32 minus_one() const { return multiply_add(power, excess, power - kLift) * (1 / kLift); }
};

ARMOPS_INLINE F32 negative_magnitude(F32 x) { return F32(U32(x) | 0x80000000); }

// 1 + e^-x, with e^-x = 2^(n - 1) * 2e^-r, which overflows just where torch's does. The polynomial is a minimax fit,
// within 1e-7.
template <class V>
ARMOPS_INLINE V logistic_denominator(V x) {
  constexpr float kRounder = 0x1.8p23f + 126;
  static constexpr Addend kBias = kRounder, kOne = 1;
  static constexpr Addend kSeries[] = {2, -1.999999404f, 0.999982954f, -0.333352744f, 0.083796233f, -0.01658058166f};
  // At these bounds the exponent's bits are all ones and all zeros, so the power is infinite and zero.
  x = clamped(x, -89.4f, 87.3f);
  const V biased = times_plus(x, -1.44269504f, kBias);
  const V r = times_plus(biased - kRounder, 0.693147182f, x);
  const V power = each([](F32 bits) ARMOPS_LAMBDA { return F32(U32(bits) << 23); }, biased);
  return times_plus(power, horner(r, kSeries), kOne);
}

// A minimax fit of tanh(x) / x in x^2, within 3e-8 up to 9. It reaches 1 just where the true value rounds to 1, so that
// log(1 - tanh(x)^2) is finite wherever torch's is.
template <class V>
ARMOPS_INLINE V hyperbolic_tangent(V x) {
  static constexpr Addend kAbove[] = {1, 0.133839667f, 0.00349898054f, 2.06610039e-05f, 1.34194593e-08f};
  static constexpr Addend kBelow[] = {1, 0.467172891f, 0.0258901473f, 0.000329101284f, 7.80458208e-07f};
  constexpr float kSaturated = 9.010914f, kUnderOne = 1 - 0x1p-24f;
  const V size = each([](F32 v) ARMOPS_LAMBDA { return at_most(magnitude(v), splat<F32>(kSaturated)); }, x);
  const V square = size * size, ratio = size * horner(square, kAbove) / horner(square, kBelow);
  const auto finish = [](F32 signed_x, F32 its_size, F32 its_ratio) ARMOPS_LAMBDA {
    const F32 result = its_size == kSaturated ? splat<F32>(1) : at_most(its_ratio, splat<F32>(kUnderOne));
    return F32(U32(result) | (U32(signed_x) & 0x80000000));
  };
  return each(finish, x, size, ratio);
}

// log(1 + e^x), through log(1 + u) = 2 atanh(u / (2 + u)). A subnormal u is multiplied only by 1.
ARMOPS_INLINE F32 softplus(F32 x) {
  const F32 u = Exponential(negative_magnitude(x)).value(), share = 1 / (2 + u), s = u * share;
  const F32 series = polynomial(s * s, 2.f, 2 / 3.f, 2 / 5.f, 2 / 7.f, 2 / 9.f, 2 / 11.f, 2 / 13.f);
  return multiply_add(u, share * series, at_least(x, F32{}));
}

// max(x, 0) - |x| * tail(|x|). The eighth root of the normal distribution's tail is smooth enough for a polynomial,
// which needs no division and no exponential. This minimax fit puts the product within 1e-7, and is zero at its end.
template <class V>
ARMOPS_INLINE V gelu(V x) {
  constexpr float kEnd = 9;
  static constexpr Addend kSeries[] = {0.101889342f,    0.00115880952f,  -0.00341723138f,  -0.000457681745f,
                                       0.000119744058f, 1.52158918e-05f, -4.44458192e-06f, 2.55560764e-07f};
  const V size = each([](F32 v) ARMOPS_LAMBDA { return at_most(magnitude(v), splat<F32>(kEnd)); }, x);
  V tail = (kEnd - size) * horner(size, kSeries);
  ARMOPS_UNROLL for (int i = 0; i < 3; ++i) tail = tail * tail;
  return each([](F32 v, F32 a, F32 b) ARMOPS_LAMBDA { return multiply_add(-a, b, at_least(v, F32{})); }, x, size, tail);
}

template <class V>
ARMOPS_INLINE V gelu_tanh(V x) {
  static constexpr Addend kSeries[] = {1.5957691216f, 1.5957691216f * 0.044715f};
  return x / logistic_denominator(x * horner(x * x, kSeries));
}

template <class V>
ARMOPS_INLINE V hardsigmoid(V x) {
  static constexpr Addend kHalf = 0.5f;
  return clamped(times_plus(x, 1 / 6.f, kHalf), 0.f, 1.f);
}

// Calls map(function), with a function that computes the activation of an F32 or of a Batch.
template <class Map>
ARMOPS_INLINE void with_activation(const Activation& activation, Map map) {
  const float a = activation.a, b = activation.b;
  const auto map_each = [&](auto function)
                            ARMOPS_LAMBDA { map([=](auto x) ARMOPS_LAMBDA { return each(function, x); }); };
  switch (activation.kind) {
    using enum ActivationKind;
    case kIdentity:
    case kCount:
      return map([](auto x) ARMOPS_LAMBDA { return x; });
    case kRelu:
    case kHardtanh:
      return map([bounds = clamp_of(activation)](auto x) ARMOPS_LAMBDA { return clamped(x, bounds.low, bounds.high); });
    case kLeakyRelu:
      return map_each([=](F32 x) { return x > 0 ? x : a * x; });
    case kElu:
      return map_each([=](F32 x) { return x > 0 ? x : a * Exponential(negative_magnitude(x)).minus_one(); });
    case kSoftplus:
      return map_each([=](F32 x) { return a * x > b ? x : softplus(a * x) / a; });
    case kSigmoid:
      return map([](auto x) ARMOPS_LAMBDA { return 1.f / logistic_denominator(x); });
    case kTanh:
      return map([=](auto x) ARMOPS_LAMBDA { return a * hyperbolic_tangent(b * x); });
    case kHardsigmoid:
      return map([](auto x) ARMOPS_LAMBDA { return hardsigmoid(x); });
    case kHardswish:
      return map([](auto x) ARMOPS_LAMBDA { return x * hardsigmoid(x); });
    case kSilu:
      return map([](auto x) ARMOPS_LAMBDA { return x / logistic_denominator(x); });
    case kGelu:
      return map([](auto x) ARMOPS_LAMBDA { return gelu(x); });
    case kGeluTanh:
      return map([](auto x) ARMOPS_LAMBDA { return gelu_tanh(x); });
    case kAbs:
      return map_each([](F32 x) { return magnitude(x); });
    case kSquare:
      return map([](auto x) ARMOPS_LAMBDA { return x * x; });
    case kSqrt:
      return map_each([](F32 x) { return square_root(x); });
    case kLinear:
      return map([=](auto x) ARMOPS_LAMBDA { return times_plus(x, a, b); });
  }
}

}  // namespace
}  // namespace armops
