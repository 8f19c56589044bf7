// The operators whose outputs pick among their inputs, each against a loop over every output.
#include <algorithm>
#include <cmath>

#include "expect.h"
#include "harness.h"
#include "invoke.h"

namespace armops::test {
namespace {

Shape random_shape(Index rank) {
  Shape shape(rank);
  for (Index& size : shape) size = between(1, 5);
  shape[between(0, rank - 1)] = size_up_to(70, rank > 3 ? 150 : 1500);
  return shape;
}

Index count_after(const Shape& shape, Index dim) { return count_of(Shape(shape.begin() + dim + 1, shape.end())); }

// Few different values, so that most lines have ties.
const Suite kArgReduce("arg_reduce", [] {
  const Shape shape = random_shape(between(1, 4));
  const Index dim = between(0, shape.size() - 1), length = shape[dim], inner = count_after(shape, dim);
  const bool finds_smallest = one_in(2), has_odd_values = one_in(3);
  const Index largest = one_of({2, 100});
  Values values(count_of(shape)), expected;
  for (double& value : values)
    value = has_odd_values && one_in(length) ? one_of({NAN, INFINITY, -INFINITY}) : double(between(-largest, largest));
  for (size_t outer = 0; outer < values.size(); outer += length * inner) {
    for (Index i = 0; i < inner; ++i) {
      const auto at = [&](Index place) { return values[outer + place * inner + i] * (finds_smallest ? -1 : 1); };
      Index best = 0;
      for (Index place = 1; place < length && !std::isnan(at(best)); ++place) {
        if (std::isnan(at(place)) || at(place) > at(best)) best = place;
      }
      expected.push_back(double(best));
    }
  }
  const Array input =
      Array::of(one_in(4) ? one_of({DType::kFloat16, DType::kBFloat16}) : DType::kFloat32, shape, values);
  for (const Machine& machine : every_machine())
    expect_equal(machine.run(operators::arg_reduce, {input, dim, one_in(2), finds_smallest}), expected);
});

const Suite kRoll("roll", [] {
  const Shape shape = random_shape(between(1, 4));
  const Array input = Array::random(one_of({DType::kFloat32, DType::kFloat32, DType::kFloat16, DType::kInt8}), shape);
  Values expected = input.values();
  Shape shifts;
  for (Index dim = 0; dim < Index(shape.size()); ++dim) {
    const Index size = shape[dim], inner = count_after(shape, dim), places = one_in(2) ? 0 : between(0, size - 1);
    shifts.push_back(places + size * between(-2, 2));
    for (auto line = expected.begin(); line != expected.end(); line += size * inner)
      std::rotate(line, line + (size - places) * inner, line + size * inner);
  }
  for (const Machine& machine : every_machine()) expect_equal(machine.run(operators::roll, {input, shifts}), expected);
});

double sampled_position(double coordinate, Index size, Index padding, bool aligns_corners) {
  const double extent = double(size - aligns_corners), low = aligns_corners ? 0 : -0.5;
  double distance = (coordinate + 1) / 2 * extent;
  if (padding == 2) distance = extent ? std::abs(std::remainder(distance, 2 * extent)) : 0;
  return padding ? std::clamp(distance + low, 0., double(size - 1)) : distance + low;
}

// Coordinates are sixty-fourths, so positions are exact, and many are ties.
const Suite kGridSample("grid_sample", [] {
  const Index batch = between(1, 2), channels = size_up_to(9, 40), height = between(1, 9), width = between(1, 9);
  const Index rows = between(1, 4), columns = size_up_to(12, 150), outputs = rows * columns;
  const Index mode = between(0, 1), padding = between(0, 2);
  const bool aligns_corners = one_in(2);
  const Array input = Array::random(DType::kFloat32, {batch, channels, height, width});
  Values grid(batch * outputs * 2), expected;
  for (double& coordinate : grid) coordinate = double(one_in(8) ? between(-600, 600) : between(-70, 70)) / 64;
  const Values pixels = input.values();
  for (Index plane = 0; plane < batch * channels; ++plane) {
    const auto at = [&](double y, double x) {
      const bool is_inside = y >= 0 && y < double(height) && x >= 0 && x < double(width);
      return is_inside ? pixels[(plane * height + Index(y)) * width + Index(x)] : 0;
    };
    for (Index i = 0; i < outputs; ++i) {
      const double* pair = &grid[(plane / channels * outputs + i) * 2];
      const double x = sampled_position(pair[0], width, padding, aligns_corners), left = std::floor(x);
      const double y = sampled_position(pair[1], height, padding, aligns_corners), top = std::floor(y);
      const auto along = [&](double row) { return std::lerp(at(row, left), at(row, left + 1), x - left); };
      expected.push_back(mode ? at(std::nearbyint(y), std::nearbyint(x))
                              : std::lerp(along(top), along(top + 1), y - top));
    }
  }
  const ArgumentList arguments{input, Array::of(DType::kFloat32, {batch, rows, columns, 2}, grid), mode, padding,
                               aligns_corners};
  for (const Machine& machine : every_machine()) {
    const Array result = machine.run(operators::grid_sample, arguments);
    mode ? expect_equal(result, expected) : expect_activated(result, expected, {});
  }
});

const Suite kDepthwiseTransposed("depthwise_transposed", [] {
  const Index batch = between(1, 2), channels = size_up_to(20, 150);
  const Shape image{between(1, 4), size_up_to(12, 90)};
  Shape kernel, stride, padding, extra, dilation, output;
  for (const Index size : image) {
    kernel.push_back(size_up_to(4, 12)), stride.push_back(between(1, 4)), dilation.push_back(one_of({1, 1, 2, 3}));
    extra.push_back(between(0, greater(stride.back(), dilation.back()) - 1));
    const Index whole = (size - 1) * stride.back() + (kernel.back() - 1) * dilation.back() + 1 + extra.back();
    padding.push_back(between(0, lesser(6, (whole - 1) / 2)));
    output.push_back(whole - 2 * padding.back());
  }
  const Array input = Array::random(DType::kFloat32, {batch, channels, image[0], image[1]});
  const Array weight = Array::random(DType::kFloat32, {channels, 1, kernel[0], kernel[1]});
  const Array bias = one_in(3) ? Array{} : Array::random(DType::kFloat32, {channels});
  const Values inputs = input.values(), weights = weight.values();
  Values expected(batch * channels * count_of(output));
  if (bias) expected = broadcast(bias.values(), {channels, 1, 1}, {batch, channels, output[0], output[1]});
  for (Index i = 0; i < Index(inputs.size()); ++i) {
    const Index plane = i / count_of(image);
    for (Index tap = 0; tap < count_of(kernel); ++tap) {
      const Index y = i / image[1] % image[0] * stride[0] + tap / kernel[1] * dilation[0] - padding[0];
      const Index x = i % image[1] * stride[1] + tap % kernel[1] * dilation[1] - padding[1];
      if (y < 0 || y >= output[0] || x < 0 || x >= output[1]) continue;
      expected[(plane * output[0] + y) * output[1] + x] +=
          inputs[i] * weights[plane % channels * count_of(kernel) + tap];
    }
  }
  const ArgumentList arguments{input, weight, bias, stride, padding, extra, dilation};
  for (const Machine& machine : every_machine())
    expect_activated(machine.run(operators::depthwise_transposed, arguments), expected, {});
});

}  // namespace
}  // namespace armops::test
