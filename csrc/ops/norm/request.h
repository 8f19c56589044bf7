// The arguments that both norms end with.
#pragma once

#include "ops/checks.h"
#include "ops/epilogue.h"
#include "ops/float_types.h"

#define ARMOPS_NORM_ARGUMENTS                                                             \
  "Tensor? weight=None, Tensor? bias=None, float eps=1e-05, Tensor? residual=None, bool " \
  "residual_last=False, " ARMOPS_ACTIVATION

namespace armops {

struct NormTail {
  Tensor weight, bias;
  double eps;
  Tensor residual;
  bool residual_last;
  ActivationCode activation;

  static NormTail read(Arguments& a) {
    return {a.optional_tensor(), a.optional_tensor(), a.real(), a.optional_tensor(), a.flag(), ActivationCode::read(a)};
  }

  Epilogue checked(const Tensor& input, Integers weight_shape) const {
    check_float("input", input);
    checked_product("input", input.sizes);
    check_float("weight", weight);
    check_shape("weight", weight, weight_shape);
    check_float("bias", bias);
    check_shape("bias", bias, weight_shape);
    require(eps >= 0, "eps is ", eps, "; it must not be negative");
    check_float("residual", residual);
    check_shape("residual", residual, input.sizes);
    return {activation.checked(), residual_last && residual.defined};
  }
};

}  // namespace armops
