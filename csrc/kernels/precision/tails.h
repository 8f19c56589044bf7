// SiLU and both GELUs are max(x, 0) - |x| * tail(|x|), where the tail falls from a half to nothing. In half precision,
// 16 parabolas that a table lookup finds are as good as an exponential and a division, and much cheaper.
#pragma once

#include "kernels/simd/neon.h"

namespace armops {
namespace {

constexpr int kTailPieces = 16;

// Piece n serves the sizes that are nearest to n * width. The last is zero, and serves all larger ones.
struct Tail {
  float width;
  float16_t coefficients[3][kTailPieces];  // The constants come first.
};

constexpr double exponential_series(double x) {
  double sum = 1, term = 1;
  for (int i = 1; i < 100; ++i) sum += term *= x / i;
  return sum;
}

constexpr double logistic_tail(double x) { return 1 / (1 + exponential_series(x)); }

constexpr double normal_tail(double x) {
  double sum = x, term = x;
  for (int i = 3; i < 200; i += 2) sum += term *= x * x / i;
  return 0.5 - 0.3989422804014327 * sum / exponential_series(x * x / 2);
}

// Each parabola meets the function at its piece's three Chebyshev nodes.
template <class Function>
constexpr Tail fit_tail(float width, Function function) {
  Tail tail{width, {}};
  for (int n = 0; n < kTailPieces - 1; ++n) {
    const double middle = (n ? n : 0.25) * width, reach = (n ? 0.5 : 0.25) * width * 0.8660254;
    const double before = function(middle - reach), at = function(middle), after = function(middle + reach);
    const double slope = (after - before) / (2 * reach), bend = (after - 2 * at + before) / (2 * reach * reach);
    tail.coefficients[0][n] = float16_t(at - middle * (slope - middle * bend));
    tail.coefficients[1][n] = float16_t(slope - 2 * middle * bend);
    tail.coefficients[2][n] = float16_t(bend);
  }
  return tail;
}

constexpr Tail kSiluTail = fit_tail(0.75f, logistic_tail), kGeluTail = fit_tail(0.3125f, normal_tail);
constexpr Tail kGeluTanhTail =
    fit_tail(0.3125f, [](double x) { return logistic_tail(1.5957691216 * (x + 0.044715 * x * x * x)); });

class TailFunction {
 public:
  ARMOPS_INLINE explicit TailFunction(const Tail& tail)
      : end_(splat<F16>(float16_t(tail.width * (kTailPieces - 1)))), density_(splat<F16>(float16_t(1 / tail.width))) {
    // A table has the pieces' low bytes, and then their high ones.
    ARMOPS_UNROLL for (int i = 0; i < 3; ++i) precomputed_[i] =
        vld2q_u8(reinterpret_cast<const uint8_t*>(tail.coefficients[i]));
  }

  // Each step goes over all of the vectors, so that none waits for the one before.
  template <int Count>
  ARMOPS_INLINE void operator()(F16 (&x)[Count]) const {
    // Added to this, a number is rounded to a whole one, which is left in the low byte.
    static constexpr F16 kRounder{1024, 1024, 1024, 1024, 1024, 1024, 1024, 1024};
    const auto each = [](auto step) ARMOPS_LAMBDA { ARMOPS_UNROLL for (int i = 0; i < Count; ++i) step(i); };
    F16 sizes[Count], tails[Count];
    uint8x16_t pieces[Count];
    const auto coefficient = [&](int power, int i)
                                 ARMOPS_LAMBDA { return F16(vqtbl2q_u8(precomputed_[power], pieces[i])); };
    each([&](int i) ARMOPS_LAMBDA { sizes[i] = at_most(F16(vabsq_f16(x[i])), end_); });
    each([&](int i) ARMOPS_LAMBDA {
      pieces[i] = uint8x16_t(multiply_add(sizes[i], density_, Moves<F16>::load_copy(&kRounder)));
    });
    each([&](int i) ARMOPS_LAMBDA {
      pieces[i] = uint8x16_t(uint16x8_t(vtrn1q_u8(pieces[i], pieces[i])) | uint16_t{kTailPieces << 8});
    });
    each([&](int i) ARMOPS_LAMBDA { tails[i] = multiply_add(coefficient(2, i), sizes[i], coefficient(1, i)); });
    each([&](int i) ARMOPS_LAMBDA { tails[i] = multiply_add(tails[i], sizes[i], coefficient(0, i)); });
    each([&](int i) ARMOPS_LAMBDA { x[i] = vfmsq_f16(at_least(x[i], F16{}), tails[i], sizes[i]); });
  }

 private:
  F16 end_, density_;
  uint8x16x2_t precomputed_[3];
};

}  // namespace
}  // namespace armops
