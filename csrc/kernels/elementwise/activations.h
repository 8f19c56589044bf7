// Each activation's formula.
#pragma once

#include "kernels/simd/vector.h"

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

// e^x = power * (1 + excess). Every activation is arranged to need only x <= 0, which cannot overflow.
struct Exponential {
  F32 power, excess;

  ARMOPS_INLINE explicit Exponential(F32 x) {
    constexpr float kRounder = 0x1.8p23f + 127;
    // At this bound the exponent's bits are zero, and so is the power.
    x = at_least(x, splat<F32>(-88));
    const F32 biased = multiply_add(x, splat<F32>(1.44269504f), splat<F32>(kRounder)), n = biased - kRounder;
    const F32 r = multiply_add(n, splat<F32>(2.12194440e-4f), multiply_add(n, splat<F32>(-0.693359375f), x));
    power = F32(U32(biased) << 23);
    excess = multiply_add(polynomial(r, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f), r * r, r);
  }
  ARMOPS_INLINE F32 value() const { return multiply_add(power, excess, power); }
  ARMOPS_INLINE F32 minus_one() const { return multiply_add(power, excess, power - 1); }
};

ARMOPS_INLINE F32 negative_magnitude(F32 x) { return F32(U32(x) | 0x80000000); }

ARMOPS_INLINE F32 sigmoid(F32 x) {
  const F32 e = Exponential(negative_magnitude(x)).value();
  return (x < 0 ? e : splat<F32>(1)) / (1 + e);
}

ARMOPS_INLINE F32 hyperbolic_tangent(F32 x) {
  const F32 e = Exponential(2 * negative_magnitude(x)).minus_one();
  return F32(U32(magnitude(e / (e + 2))) | (U32(x) & 0x80000000));
}

// log(1 + e^x), through log(1 + u) = 2 atanh(u / (2 + u)).
ARMOPS_INLINE F32 softplus(F32 x) {
  const F32 u = Exponential(negative_magnitude(x)).value(), s = u / (2 + u);
  const F32 series = polynomial(s * s, 2.f, 2 / 3.f, 2 / 5.f, 2 / 7.f, 2 / 9.f, 2 / 11.f, 2 / 13.f);
  return multiply_add(s, series, at_least(x, F32{}));
}

// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, within 7.5e-8.
ARMOPS_INLINE F32 gelu(F32 x) {
  const F32 t = 1 / multiply_add(magnitude(x), splat<F32>(0.2316419f), splat<F32>(1));
  constexpr float kDensity = 0.3989422804f;
  const F32 series = polynomial(t, kDensity * 0.319381530f, kDensity * -0.356563782f, kDensity * 1.781477937f,
                                kDensity * -1.821255978f, kDensity * 1.330274429f);
  const F32 tail = t * series * Exponential(-0.5f * x * x).value();
  return x * (x < 0 ? tail : 1 - tail);
}

ARMOPS_INLINE F32 hardsigmoid(F32 x) { return at_most(at_least(x + 3, F32{}), splat<F32>(6)) * (1 / 6.f); }

// Calls map(function), with a function from F32 to F32 that computes the activation.
template <class Map>
ARMOPS_INLINE void with_activation(const Activation& activation, Map map) {
  const float a = activation.a, b = activation.b;
  switch (activation.kind) {
    using enum ActivationKind;
    case kIdentity:
    case kCount:
      return map([](F32 x) { return x; });
    case kRelu:
    case kHardtanh:
      return map([bounds = clamp_of(activation)](F32 x) {
        return at_most(at_least(x, splat<F32>(bounds.low)), splat<F32>(bounds.high));
      });
    case kLeakyRelu:
      return map([=](F32 x) { return x > 0 ? x : a * x; });
    case kElu:
      return map([=](F32 x) { return x > 0 ? x : a * Exponential(negative_magnitude(x)).minus_one(); });
    case kSoftplus:
      return map([=](F32 x) { return a * x > b ? x : softplus(a * x) / a; });
    case kSigmoid:
      return map([](F32 x) { return sigmoid(x); });
    case kTanh:
      return map([=](F32 x) { return a * hyperbolic_tangent(b * x); });
    case kHardsigmoid:
      return map([](F32 x) { return hardsigmoid(x); });
    case kHardswish:
      return map([](F32 x) { return x * hardsigmoid(x); });
    case kSilu:
      return map([](F32 x) { return x * sigmoid(x); });
    case kGelu:
      return map([](F32 x) { return gelu(x); });
    case kGeluTanh:
      return map([](F32 x) { return x * sigmoid(x * polynomial(x * x, 1.5957691216f, 1.5957691216f * 0.044715f)); });
    case kAbs:
      return map([](F32 x) { return magnitude(x); });
    case kSquare:
      return map([](F32 x) { return x * x; });
    case kSqrt:
      return map([](F32 x) { return square_root(x); });
    case kLinear:
      return map([=](F32 x) { return multiply_add(x, splat<F32>(a), splat<F32>(b)); });
  }
}

}  // namespace
}  // namespace armops
