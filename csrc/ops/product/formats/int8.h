// 8-bit weights: signed panels in fours of the depth, and then the sum of each padded output.
#pragma once

#include "ops/product/multiply_int8.h"
#include "ops/product/product.h"

namespace armops {

// The start of an 8-bit product's precomputed data. Depthwise layers read it too.
struct Int8Constants {
  Int8Sums sums;
  Requantization requantization;

  static const Int8Constants& in(const std::byte* precomputed) {
    return *reinterpret_cast<const Int8Constants*>(precomputed);
  }
};

// A layer of a quantised model. Its sums are requantised and clamped, and it holds its int32 bias.
std::unique_ptr<Product> make_quantized_product(const Kernels& kernels, const ProductRequest& request,
                                                const Quantization& quantization, const Channels& bias, Clamp clamp);

}  // namespace armops
