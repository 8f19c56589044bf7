// A convolution's settings, and their checks against its tensors.
#pragma once

#include "conv/choose.h"
#include "operators/checks.h"

namespace armops {

// The output's memory format. The numbers are in saved programs.
enum class Layout { kLikeInput, kChannelsLast, kContiguous, kCount };

// Three dimensions are an image without a batch.
struct ImageShape {
  Dims sizes, strides;

  ImageShape(const char* name, const Tensor& tensor);
  Image image(const Tensor& tensor) const {
    return {tensor.data, tensor.type, strides[0], strides[2], strides[3], strides[1]};
  }
};

// Its first fields are the integers of the `layer` argument, in order.
struct Layer {
  Index out_channels, group_channels, kernel_h, kernel_w, stride_h, stride_w, left, right, top, bottom;
  Index dilation_h, dilation_w, groups, algorithm, fast_math, layout, activation;
  bool ceil_mode = false;
  Index tile = 0;

  static constexpr Index kIntegers = 17;

  static Layer from_integers(Integers values);
  // With one group, and no options. Lists have one value, one for each axis, or for padding one for each side.
  static Layer from_weight(const Tensor& weight, Integers stride, Integers padding, Integers dilation);

  void check() const;
  void check_weight(const Tensor& weight) const;
  Filter filter(DType type) const { return {groups, group_channels, out_channels / groups, kernel_h, kernel_w, type}; }
  Preferences preferences() const { return {Algorithm(algorithm), fast_math != 0, tile}; }
  Geometry geometry(const ImageShape& input) const;
};

}  // namespace armops
