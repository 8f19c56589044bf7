// Checks that several operators share.
#pragma once

#include "ops/op.h"

namespace armops {

// Any two of a layer's numbers can be multiplied without overflow.
constexpr Index kMaxSetting = INT32_MAX;

// An activation's three arguments.
struct ActivationCode {
  Index code;
  double a, b;

  static ActivationCode read(Arguments& arguments) { return {arguments.integer(), arguments.real(), arguments.real()}; }
  Activation checked() const;
};

void check_range(const char* name, Index value, Index low, Index high = kMaxSetting);
void check_served_type(const char* name, DType type);
// These three pass an undefined tensor. The first is for one that precompute reads.
void check_constant(const char* name, const Tensor& tensor, const Context& context);
void check_type(const char* name, const Tensor& tensor, DType expected);
void check_shape(const char* name, const Tensor& tensor, Integers expected);

// `name` is "input", "weight" or the like. A float32 tensor's scale and zero point are ignored.
Encoding checked_encoding(const char* name, DType type, double scale, Index zero_point);

// Refuses a sum of that many 8-bit products if it could overflow.
void check_sum_fits(Index depth, Index largest_product, Index largest_sum);

}  // namespace armops
