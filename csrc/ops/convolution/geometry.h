// A convolution's sizes, and where its images lie.
#pragma once

#include "ops/op.h"

namespace armops {

// A volume is a batch of planes, and a plane's filter has the inputs of all of its z taps, one tap after another.
struct Geometry {
  Index batch, groups, group_inputs, group_outputs;
  Axis y, x, z = {};

  Index inputs() const { return groups * group_inputs; }
  Index outputs() const { return groups * group_outputs; }
  Index taps() const { return y.kernel * x.kernel; }
  Index pixels() const { return batch * y.output * x.output; }

  Index plane_inputs() const { return group_inputs / z.kernel; }
  // Whether each plane of outputs reads just the plane of inputs with its own number.
  bool is_2d() const { return z.kernel == 1 && z.input == z.output && z.stride == 1 && z.padding == 0; }
  // The plane of inputs under a z tap, or -1 for padding.
  Index input_plane(Index plane, Index tap) const {
    if (is_2d()) return plane;
    const Index depth = z.start(plane % z.output) + tap * z.dilation;
    return depth >= 0 && depth < z.input ? plane / z.output * z.input + depth : -1;
  }
};

// Strides count elements. Planes are `n` apart, or with a depth, `z` apart in volumes that are `n` apart.
struct Image {
  std::byte* data;
  DType type;
  Index n, y, x, c;
  Index z = 0, depth = 1;

  static Image dense(std::byte* data, DType type, Index height, Index width, Index channels) {
    return {data, type, height * width * channels, width * channels, channels, 1};
  }
  std::byte* at(Index plane, Index row, Index column, Index channel = 0) const {
    const Index first = depth == 1 ? plane * n : plane / depth * n + plane % depth * z;
    return data + (first + row * y + column * x + channel * c) * size_of(type);
  }

  // For an output or a residual. Pixels are numbered by plane, row and column.
  std::byte* at_pixel(const Geometry& g, Index pixel, Index channel) const {
    if (pixel == 0) return at(0, 0, 0, channel);
    const Index row = pixel / g.x.output;
    return at(row / g.y.output, row % g.y.output, pixel % g.x.output, channel);
  }
  // Pixels are `x` apart within each run of this many: a row, a plane or all of them.
  Index even_pixels(const Geometry& g) const {
    const Index plane = g.y.output * g.x.output;
    if (g.y.output > 1 && y != g.x.output * x) return g.x.output;
    return g.batch > 1 && (depth > 1 || n != plane * x) ? plane : g.pixels();
  }
};

}  // namespace armops
