#include <algorithm>
#include <cmath>

#include "expect.h"
#include "harness.h"
#include "invoke.h"
#include "layers.h"

namespace armops::test {
namespace {

DType float_or_8bit() { return one_of({DType::kFloat32, DType::kUInt8, DType::kInt8}); }

enum PoolMode : Index { kMaximum, kMeanWithPadding, kMean };

Values pool(const Values& input, const Extent& y, const Extent& x, Index mode) {
  Values result;
  for (size_t plane = 0; plane < input.size(); plane += y.input * x.input) {
    for (Index place = 0; place < y.output() * x.output(); ++place) {
      const Index top = place / x.output() * y.stride - y.before, left = place % x.output() * x.stride - x.before;
      double sum = 0, count = 0, largest = -INFINITY;
      for (Index row = greater(top, 0); row < lesser(top + y.kernel, y.input); ++row) {
        for (Index column = greater(left, 0); column < lesser(left + x.kernel, x.input); ++column) {
          const double value = input[plane + row * x.input + column];
          sum += value, count += 1, largest = std::max(largest, value);
        }
      }
      result.push_back(mode == kMaximum ? largest : sum / (mode == kMean ? count : double(y.kernel * x.kernel)));
    }
  }
  return result;
}

const Suite kPool("pool2d", [] {
  const bool whole_image = one_in(4);
  const auto random_extent = [&] {
    const Index input = size_up_to(9, 30), kernel = between(1, lesser(input, 5)), padding = between(0, kernel / 2);
    return whole_image ? Extent{input, input} : Extent{input, kernel, between(1, 3), 1, padding, padding};
  };
  Extent y = random_extent(), x = random_extent();
  const Array input = Array::random(float_or_8bit(), {between(1, 2), size_up_to(40, 200), y.input, x.input});
  const Index mode = is_8bit(input.type) ? between(kMaximum, kMean) : kMaximum;
  const Encoding from = random_encoding(input.type, 0.05f),
                 to = random_encoding(one_of({input.type, DType::kFloat32}), 0.04f);
  const Shape window = whole_image ? Shape(6) : Shape{y.kernel, x.kernel, y.stride, x.stride, y.before, x.before};
  const bool ceil_mode = mode == kMaximum && one_in(2);
  for (Extent* each : {&y, &x}) {
    // More padding rounds the size up, but a window must start before the image ends.
    if (ceil_mode) each->after = lesser(each->after + each->stride - 1, each->kernel - 1);
  }
  const Values scales{from.scale, to.scale};
  const Shape zero_points{from.zero_point, to.zero_point};
  const ArgumentList arguments{input, window, mode, scales, zero_points, !is_8bit(to.type), ceil_mode};
  Agreement agreement;
  for (const Machine& machine : every_machine()) {
    agreement.check(*machine.kernels, machine.run(operators::pool2d, arguments));
  }
  if (mode == kMaximum) return expect_equal(agreement.result(), pool(input.values(), y, x, mode));
  expect_encoded(agreement.result(), pool(real_values(input, from), y, x, mode), {}, to);
});

const Suite kRescale("rescale", [] {
  Shape shape(between(0, 4));
  for (Index& size : shape) size = size_up_to(8, 20);
  if (one_in(20)) shape = {1, between(1, 70), 50, 60};
  const Array input = Array::random(float_or_8bit(), shape),
              other = one_in(2) ? Array{} : Array::random(float_or_8bit(), shape);
  const Encoding first = random_encoding(input.type, 0.02f), second = random_encoding(other.type, 0.03f);
  const Encoding to = random_encoding(float_or_8bit(), 0.025f);
  const Activation f = random_clamp();
  Values real = real_values(input, first);
  const Values added = real_values(other, second);
  for (size_t i = 0; i < added.size(); ++i) real[i] += added[i];
  const Values scales{first.scale, second.scale, to.scale};
  const Shape zero_points{first.zero_point, second.zero_point, to.zero_point};
  const bool channels_last = shape.size() == 4 && one_in(2);
  const ArgumentList arguments{input,         other,         scales,      zero_points, Index(to.type),
                               channels_last, Index(f.kind), double(f.a), double(f.b)};
  Agreement agreement;
  for (const Machine& machine : every_machine()) {
    agreement.check(*machine.kernels, machine.run(operators::rescale, arguments));
  }
  expect_encoded(agreement.result(), real, f, to);
});

}  // namespace
}  // namespace armops::test
