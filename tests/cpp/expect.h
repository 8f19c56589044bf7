// Compares results with references, at the accuracy that docs/accuracy.md promises.
#pragma once

#include "array.h"
#include "kernels/kernels.h"

namespace armops::test {

// Any but sqrt, which magnifies an error near zero without bound.
Activation random_activation();
Activation random_clamp();
double activate(const Activation& activation, double x);

// Sometimes a 16-bit type.
DType mostly_float32();
Encoding random_encoding(DType type, float scale);
Values real_values(const Array& array, const Encoding& encoding);

// The result is activation(sums), and is NaN or infinite just where that is.
void expect_activated(const Array& result, const Values& sums, const Activation& activation, bool fast_math = false);
// The same for a float32 result of products that may be in that type, on values which it holds exactly.
void expect_reduced(const Array& result, const Values& sums, const Activation& activation, DType precision);
void expect_equal(const Array& result, const Values& expected);
// The result is activation(real), as float32 or as the nearest 8-bit value.
void expect_encoded(const Array& result, const Values& real, const Activation& activation, const Encoding& encoding);

// Holds every instruction set to the first one's result.
class Agreement {
 public:
  // `last` is the activation that made a float result. The portable kernels round its multiply-adds twice, so there
  // only a clamp is held to the same bits.
  void check(const Kernels& kernels, const Array& result, const Activation& last = {});
  const Array& result() const { return first_; }

 private:
  Array first_;
};

}  // namespace armops::test
