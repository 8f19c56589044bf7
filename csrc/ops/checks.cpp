#include "ops/checks.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace armops {

Activation ActivationCode::checked() const {
  check_range("activation", code, 0, Index(ActivationKind::kCount) - 1);
  const Activation activation{ActivationKind(code), float(a), float(b)};
  require(!std::isnan(a) && !std::isnan(b), "activation has the parameters ", a, " and ", b, "; they must be numbers");
  require(activation.kind != ActivationKind::kHardtanh || a <= b, "activation clamps to [", a, ", ", b,
          "]; its lower bound must not exceed its upper one");
  return activation;
}

void check_range(const char* name, Index value, Index low, Index high) {
  require(value >= low && value <= high, name, " is ", value, "; it must be from ", low, " to ", high);
}

void check_served_type(const char* name, DType type) {
  require(is_float(type) || is_8bit(type), name, " is ", type,
          "; it must be float32, float16, bfloat16, uint8 or int8");
}

void check_constant(const char* name, const Tensor& tensor, const Context& context) {
  require(!tensor.defined || tensor.data || !context.is_kept, name,
          " is computed from the inputs; it must be a constant");
}

void check_type(const char* name, const Tensor& tensor, DType expected) {
  require(!tensor.defined || tensor.type == expected, name, " is ", tensor.type, "; it must be ", expected);
}

void check_shape(const char* name, const Tensor& tensor, Integers expected) {
  require(!tensor.defined || std::equal(tensor.sizes.begin(), tensor.sizes.end(), expected.begin(), expected.end()),
          name, " has shape ", tensor.sizes, "; it must have shape ", expected);
}

Encoding checked_encoding(const char* name, DType type, double scale, Index zero_point) {
  if (type == DType::kFloat32) return {type, 1, 0};
  require(is_8bit(type), name, " is ", type, "; it must be float32, uint8 or int8");
  require(scale >= FLT_MIN && scale <= FLT_MAX, name, "_scale is ", scale, "; it must be a positive, finite float32");
  const Index lowest = lowest_8bit(type);
  require(zero_point >= lowest && zero_point <= lowest + 255, name, "_zero_point is ", zero_point, "; for ", type,
          " it must be from ", lowest, " to ", lowest + 255);
  return {type, float(scale), int32_t(zero_point)};
}

void check_sum_fits(Index depth, Index largest_product, Index largest_sum) {
  const Index limit = largest_sum / largest_product;
  require(depth <= limit, "K, the number of products in each sum, is ", depth, "; it must be at most ", limit,
          " for these 8-bit operands, or the 32-bit sum could overflow");
}

}  // namespace armops
