#pragma once

namespace armops {

// Saved programs hold these numbers: only append. torch_armops/_ops/activations.py has the same list.
enum class ActivationKind {
  kIdentity,
  kRelu,
  kHardtanh,   // Between a and b.
  kLeakyRelu,  // Slope a.
  kElu,        // Alpha a.
  kSoftplus,   // Beta a, threshold b.
  kSigmoid,
  kTanh,  // a * tanh(b * x).
  kHardsigmoid,
  kHardswish,
  kSilu,
  kGelu,
  kGeluTanh,
  kAbs,
  kSquare,
  kSqrt,
  kLinear,  // a * x + b.
  kCount,
};

struct Activation {
  ActivationKind kind;
  float a, b;
};

constexpr float kInfinity = __builtin_inff();

// Kernels apply clamps in registers. The other activations take a second pass while the block is in cache.
struct Clamp {
  float low, high;
};

constexpr Clamp kNoClamp{-kInfinity, kInfinity};

static constexpr bool is_clamp(const Activation& activation) { return activation.kind <= ActivationKind::kHardtanh; }

static constexpr Clamp clamp_of(const Activation& activation) {
  if (activation.kind == ActivationKind::kRelu) return {0, kInfinity};
  return activation.kind == ActivationKind::kHardtanh ? Clamp{activation.a, activation.b} : kNoClamp;
}

}  // namespace armops
