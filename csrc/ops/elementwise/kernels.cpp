#include "ops/elementwise/kernels.h"

#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/elementwise/activations.h"
#include "ops/elementwise/sine.h"

namespace armops {
namespace {

void activate(const StepArgs& a, const Activation& activation) {
  with_activation(activation, [&](auto function) ARMOPS_LAMBDA {
    map_rows(a.x, a.x_stride, a.to, a.to_stride, a.rows, a.columns, function);
  });
}

// The power of two comes in two halves, so that the result overflows and underflows where it should.
ARMOPS_INLINE F32 exponential(F32 x) {
  constexpr float kRounder = 0x1.8p23f;
  x = clamped(x, -105.f, 89.f);
  const F32 biased = times_plus(x, 1.44269504f, kRounder), n = biased - kRounder;
  const F32 r = times_plus(n, 2.12194440e-4f, times_plus(n, -0.693359375f, x));
  const F32 series = polynomial(r, 1.f, 1.f, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f, 1 / 5040.f);
  const I32 whole = subtract(I32(biased), I32(splat<F32>(kRounder))), half = whole >> 1;
  const auto power = [](I32 exponent) { return F32((U32(exponent) + 127) << 23); };
  return series * power(half) * power(whole - half);
}

template <bool YRepeats, class Function>
[[gnu::noinline]] void combine_rows(const StepArgs& shared, Function function) {
  StepArgs a = shared;
  for (; a.rows > 0; --a.rows, a.x += a.x_stride, a.y += a.y_stride, a.to += a.to_stride) {
    const F32 repeated = splat<F32>(*a.y);
    const auto result = [&](Index i, Index lanes) ARMOPS_LAMBDA {
      return function(load_first<F32>(a.x + i, lanes), YRepeats ? repeated : load_first<F32>(a.y + i, lanes));
    };
    if (a.columns < kLanes) {
      store_first(a.to, result(0, a.columns), a.columns);
      continue;
    }
    // The last vector may overlap the one before, which costs less than a partial one. It is read before that is
    // written.
    const F32 last = result(a.columns - kLanes, kLanes);
    constexpr int kVectors = 4;
    Index i = 0;
    for (; i + kVectors * kLanes < a.columns; i += kVectors * kLanes) {
      F32 results[kVectors];
      ARMOPS_UNROLL for (int v = 0; v < kVectors; ++v) results[v] = result(i + v * kLanes, kLanes);
      ARMOPS_UNROLL for (int v = 0; v < kVectors; ++v) store(a.to + i + v * kLanes, results[v]);
    }
    for (; i + kLanes < a.columns; i += kLanes) store(a.to + i, result(i, kLanes));
    store(a.to + a.columns - kLanes, last);
  }
}

// Whether all of x is near enough to zero for the quick sine. A NaN is.
bool is_near(const StepArgs& a, float limit) {
  I32 is_far = {};
  for (Index row = 0; row < a.rows; ++row) {
    for (Index i = 0; i < a.columns; i += kLanes)
      is_far |= magnitude(load_first<F32>(a.x + row * a.x_stride + i, a.columns - i)) > limit;
  }
  return sum_lanes(is_far) == 0;
}

template <class Function>
void sine(const StepArgs& a, Clamp clamp) {
  const auto map = [&](auto function) {
    map_rows(a.x, a.x_stride, a.to, a.to_stride, a.rows, a.columns,
             [=](auto x) ARMOPS_LAMBDA { return clamped(function(x), clamp.low, clamp.high); });
  };
  if (is_near(a, Function::kNear)) return map([](auto x) ARMOPS_LAMBDA { return Function::of_near(x); });
  map([](auto x) ARMOPS_LAMBDA { return each(Function::of_any, x); });
}

void combine(const StepArgs& args, Operation operation, Clamp clamp) {
  const auto rows = [&](auto function) {
    args.y_repeats ? combine_rows<true>(args, function) : combine_rows<false>(args, function);
  };
  const auto run = [&](auto function) {
    if (clamp.low == -kInfinity && clamp.high == kInfinity) return rows(function);
    rows([=](F32 x, F32 y) ARMOPS_LAMBDA { return clamped(function(x, y), clamp.low, clamp.high); });
  };
  switch (operation) {
    using enum Operation;
    case kAdd:
      return run([](F32 x, F32 y) { return x + y; });
    case kSubtract:
      return run([](F32 x, F32 y) { return x - y; });
    case kSubtractFrom:
      return run([](F32 x, F32 y) { return y - x; });
    case kMultiply:
      return run([](F32 x, F32 y) { return x * y; });
    case kDivide:
      return run([](F32 x, F32 y) { return x / y; });
    case kDivideInto:
      return run([](F32 x, F32 y) { return y / x; });
    case kMinimum:
      return run([](F32 x, F32 y) { return -maximum(-x, -y); });
    case kMaximum:
      return run([](F32 x, F32 y) { return maximum(x, y); });
    case kPrelu:
      return run([](F32 x, F32 y) { return x > 0 ? x : x * y; });
    case kExp:
      return combine_rows<true>(
          args, [=](F32 x, F32) ARMOPS_LAMBDA { return clamped(exponential(x), clamp.low, clamp.high); });
    case kSine:
      return sine<Sine<false>>(args, clamp);
    case kCosine:
      return sine<Sine<true>>(args, clamp);
    case kActivate:
    case kCount:
      return;
  }
}

void widen_bytes(const std::byte* from, DType type, float* to, Index count) {
  const int32_t kept_bits = type == DType::kUInt8 ? 0xff : -1;
  const auto convert = [&](Index first, Index lanes) ARMOPS_LAMBDA {
    I32 wide[kPanelVectors];
    widen(load_first<Bytes>(from + first, lanes), wide);
    ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      if (v * kLanes < lanes) store_first(to + first + v * kLanes, to_float(wide[v] & kept_bits), lanes - v * kLanes);
    }
  };
  Index i = 0;
  for (; i + kPanel <= count; i += kPanel) convert(i, kPanel);
  if (i < count) convert(i, count - i);
}

}  // namespace

ARMOPS_EXPORT(ElementwiseKernels, (ElementwiseKernels{activate, combine, widen_bytes}))

}  // namespace armops
