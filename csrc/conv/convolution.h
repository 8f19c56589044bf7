// A convolution, as the drivers see it.
#pragma once

#include <numeric>

#include "core/team.h"
#include "gemm/multiply_int8.h"

namespace armops {

struct Axis {
  Index input, output, kernel, stride, dilation, padding;  // The padding is that before the image.

  Index start(Index position) const { return position * stride - padding; }
  bool is_padded() const { return padding > 0 || start(output - 1) + (kernel - 1) * dilation >= input; }

  // Outputs that are phases() apart read from one lattice of inputs, lattice() apart. On it the kernel is not
  // dilated, and has the stride lattice_stride().
  Index lattice() const { return kernel == 1 ? stride : dilation; }
  Index phases() const { return lattice() / std::gcd(stride, lattice()); }
  Index lattice_stride() const { return stride / std::gcd(stride, lattice()); }
};

struct Geometry {
  Index batch, groups, group_inputs, group_outputs;
  Axis y, x;

  Index inputs() const { return groups * group_inputs; }
  Index outputs() const { return groups * group_outputs; }
  Index taps() const { return y.kernel * x.kernel; }
  Index pixels() const { return batch * y.output * x.output; }
};

// Strides count elements.
struct Image {
  std::byte* data;
  DType type;
  Index n, y, x, c;

  static Image dense(std::byte* data, DType type, Index height, Index width, Index channels) {
    return {data, type, height * width * channels, width * channels, channels, 1};
  }
  std::byte* at(Index image, Index row, Index column, Index channel = 0) const {
    return data + (image * n + row * y + column * x + channel * c) * size_of(type);
  }
};

// The algorithms take an input with adjacent channels, and a dense channels-last output and residual, all of the type
// that they compute in. patches.h brings any others into that shape.
struct Convolution {
  Geometry geometry;
  Image input, output, residual;
  bool has_residual;
  Activation activation;
  PanelLayout layout;
  const std::byte* panels;
  const std::byte* transformed;  // The form's own weights, if it has any.
  const std::byte* bias;         // For each padded output.
  // For 8-bit inputs.
  uint8_t padding;
  Int8Sums sums;
  const Requantization* requantization;

  Int8Output int8_output(Index pixel, Index channel, Index padded_channel) const {
    const Index place = pixel * geometry.outputs() + channel;
    return {requantization,
            padded_channel,
            output.data + place * size_of(output.type),
            has_residual ? residual.data + place * size_of(residual.type) : nullptr,
            geometry.outputs(),
            nullptr,
            activation};
  }
};

}  // namespace armops
