// The operators that run between layers, each against a loop over every output.
#include <algorithm>
#include <cmath>

#include "expect.h"
#include "harness.h"
#include "invoke.h"
#include "ops/elementwise/kernels.h"

namespace armops::test {
namespace {

DType any_type() { return one_in(4) ? one_of({DType::kInt8, DType::kUInt8}) : mostly_float32(); }

Shape random_shape(Index rank) {
  Shape shape(rank);
  for (Index& size : shape) size = between(1, 5);
  if (rank) shape[between(0, rank - 1)] = size_up_to(70, rank > 3 ? 150 : 2500);
  return shape;
}

Shape random_image(Index axes) {
  Shape shape{between(1, 2), size_up_to(20, 90)};
  for (Index i = 0; i < axes; ++i) shape.push_back(size_up_to(axes == 3 ? 4 : 9, axes == 1 ? 200 : 12));
  return shape;
}

// For one place along a dimension of the output: the inputs that it reads there, and their weights.
using Reads = std::vector<std::pair<Index, double>>;

// Replaces a dimension by one with a place for each of `reads`, which joins what it reads or else is `nothing`.
template <class Join>
void map_dimension(Values& values, Shape& shape, Index dim, const std::vector<Reads>& reads, double nothing,
                   Join join) {
  const Index inner = count_of(Shape(shape.begin() + dim + 1, shape.end()));
  Values result;
  for (size_t outer = 0; outer < values.size(); outer += shape[dim] * inner) {
    for (const Reads& place : reads) {
      for (Index i = 0; i < inner; ++i) {
        double total = nothing;
        for (size_t k = 0; k < place.size(); ++k) {
          const double term = values[outer + place[k].first * inner + i] * place[k].second;
          total = k ? join(total, term) : term;
        }
        result.push_back(total);
      }
    }
  }
  values = result;
  shape[dim] = Index(reads.size());
}

double plus(double a, double b) { return a + b; }
double larger(double a, double b) { return std::max(a, b); }
double smaller(double a, double b) { return std::min(a, b); }

void expect_everywhere(const Operator& op, const ArgumentList& arguments, const Values& expected, bool is_exact) {
  for (const Machine& machine : every_machine()) {
    const Array result = machine.run(op, arguments);
    is_exact ? expect_equal(result, expected) : expect_activated(result, expected, {});
  }
}

double combine(Operation operation, double x, double y) {
  const double results[] = {x,           x + y,       x - y,         y - x,        x * y,
                            x / y,       y / x,       smaller(x, y), larger(x, y), x > 0 ? x : x * y,
                            std::exp(x), std::sin(x), std::cos(x)};
  return results[Index(operation)];
}

const Suite kElementwise("elementwise", [] {
  const Shape shape = random_shape(between(0, 4));
  Shape partial(shape.begin() + between(0, shape.size()) * one_in(2), shape.end());
  for (Index& size : partial) size = one_in(3) ? 1 : size;
  const DType type = mostly_float32();
  std::vector<Array> tensors{Array::random(type, shape), Array::random(type, partial)};
  const bool reads_bytes = type == DType::kFloat32 && one_in(4);
  if (reads_bytes) {
    Array& tensor = tensors[between(0, 1)];
    tensor = Array::random(one_of({DType::kUInt8, DType::kInt8}), tensor.sizes);
  }
  const bool mixes_types = !reads_bytes && one_in(4);
  if (mixes_types) tensors[0] = Array::random(mostly_float32(), shape);
  if (one_in(3)) std::swap(tensors[0], tensors[1]);
  const Values operands[] = {broadcast(tensors[0].values(), tensors[0].sizes, shape),
                             broadcast(tensors[1].values(), tensors[1].sizes, shape)};
  Values expected = operands[0], numbers;
  Shape steps;
  for (Index step = 0, count = reads_bytes ? 1 : between(1, 3); step < count; ++step) {
    auto operation = Operation(between(0, Index(Operation::kCount) - 1));
    // These would magnify an earlier step's rounding without bound, or overflow 16 bits.
    const bool magnifies =
        operation == Operation::kDivide || operation == Operation::kDivideInto || operation >= Operation::kExp;
    if (one_in(4) || (magnifies && (count > 1 || type != DType::kFloat32 || reads_bytes)))
      operation = Operation::kActivate;
    const Activation f = random_activation();
    const Index operand = between(-1, 1);
    const bool activates = operation == Operation::kActivate;
    steps.insert(steps.end(), {Index(operation), activates ? Index(f.kind) : operand});
    numbers.insert(numbers.end(), {activates ? f.a : 0.75, f.b});
    for (size_t i = 0; i < expected.size(); ++i) {
      expected[i] = activates ? activate(f, expected[i])
                              : combine(operation, expected[i], operand < 0 ? 0.75 : operands[operand][i]);
    }
  }
  expect_everywhere(operators::elementwise, {tensors, steps, numbers, mixes_types ? Index(type) : -1}, expected, false);
});

const Suite kReduce("reduce", [] {
  Shape shape = random_shape(between(1, 4)), dims;
  const Array input = Array::random(mostly_float32(), shape);
  const Index reduction = between(input.type == DType::kFloat32 ? 0 : 1, 3), surely = between(0, shape.size() - 1);
  Values expected = input.values();
  double count = 1;
  for (Index dim = 0; dim < Index(shape.size()); ++dim) {
    if (dim != surely && one_in(2)) continue;
    dims.push_back(dim);
    count *= double(shape[dim]);
    Reads all;
    for (Index i = 0; i < shape[dim]; ++i) all.emplace_back(i, reduction == 1 ? 1. / double(shape[dim]) : 1);
    map_dimension(expected, shape, dim, {all}, 0, reduction < 2 ? plus : reduction == 2 ? larger : smaller);
  }
  const ArgumentList arguments{input, dims, one_in(2), reduction};
  if (reduction) return expect_everywhere(operators::reduce, arguments, expected, reduction >= 2);
  // A sum may cancel, so it is judged as the mean that it gives.
  for (const Machine& machine : every_machine()) {
    const Values sums = machine.run(operators::reduce, arguments).values();
    for (size_t i = 0; i < expected.size(); ++i)
      require(std::abs(sums.at(i) - expected[i]) <= 1e-6 * count, "sum ", i, " is ", sums[i], ", not ", expected[i]);
  }
});

const Suite kWindows("pool", [] {
  Shape shape = random_image(between(1, 3)), kernel, stride, padding, dilation, size;
  // Long rows of few channels are pooled in planes.
  if (one_in(4)) shape[1] = between(1, 3), shape.back() = between(32, shape.size() == 3 ? 1500 : 120);
  const Array input = Array::random(any_type(), shape);
  const bool is_adaptive = one_in(4);
  const Index mode = is_8bit(input.type) ? 0 : is_adaptive ? 2 * one_in(2) : between(0, 2);
  Values expected = input.values();
  for (Index dim = 2; dim < Index(shape.size()); ++dim) {
    const Index n = shape[dim], d = mode || !one_in(4) ? 1 : 2, k = between(1, lesser(5, (n - 1) / d + 1));
    const Index s = between(1, 3), p = between(0, k / 2);
    const Index outputs = is_adaptive ? between(1, n + 2) : (n + 2 * p - (k - 1) * d - 1) / s + 1;
    kernel.push_back(k), stride.push_back(s), padding.push_back(p), dilation.push_back(d), size.push_back(outputs);
    std::vector<Reads> reads(outputs);
    for (Index o = 0; o < outputs; ++o) {
      const Range window =
          is_adaptive ? Range{o * n / outputs, ceil_div((o + 1) * n, outputs)} : Range{o * s - p, o * s - p + k * d};
      for (Index i = window.begin; i < window.end; i += is_adaptive ? 1 : d) {
        if (i >= 0 && i < n) reads[o].emplace_back(i, 1);
      }
      for (auto& read : reads[o]) read.second /= double(mode == 0 ? 1 : mode == 1 ? k : Index(reads[o].size()));
    }
    map_dimension(expected, shape, dim, reads, -INFINITY, mode ? plus : larger);
  }
  if (is_adaptive && one_in(2))
    return expect_everywhere(operators::adaptive_pool, {input, mode, size}, expected, mode == 0);
  const ArgumentList arguments{
      input,    mode,     kernel, stride,   padding, dilation, false, Index{0}, is_adaptive ? size : Shape{-1},
      Values{}, Shape(2), false,  one_in(4)};
  expect_everywhere(operators::pool, arguments, expected, mode == 0);
});

const Suite kResize("resize", [] {
  Shape shape = random_image(between(1, 3)), size;
  const Array input = Array::random(any_type(), shape);
  const Index mode = between(0, is_8bit(input.type) ? 1 : 3);
  Values expected = input.values();
  for (Index dim = 2; dim < Index(shape.size()); ++dim) {
    const Index n = shape[dim], most = shape.size() == 3 ? 8 * n : 2 * n + 1;
    const bool repeats_columns = dim + 1 == Index(shape.size()) && one_in(3);
    const Index outputs = repeats_columns ? n * one_of({2, 4}) : between(1, most);
    const float step = mode == 3 ? float(n - 1) / float(greater(outputs - 1, 1)) : float(n) / float(outputs);
    std::vector<Reads> reads;
    for (Index o = 0; o < outputs; ++o) {
      const float place =
          std::max(0.f, std::fma(step, float(o) + (mode == 1 || mode == 2 ? 0.5f : 0), mode == 2 ? -0.5f : 0));
      const Index first = lesser(Index(place), n - 1);
      const double weight = mode < 2 ? 0 : place - float(first);
      reads.push_back({{first, 1 - weight}, {lesser(first + 1, n - 1), weight}});
    }
    size.push_back(outputs);
    map_dimension(expected, shape, dim, reads, 0, plus);
  }
  expect_everywhere(operators::resize, {input, size, Values(size.size()), mode, one_in(2)}, expected, mode < 2);
});

const Suite kPad("pad", [] {
  const Shape many_small{between(16, 20), between(60, 140), between(1, 3), between(1, 3)};
  Shape shape = one_in(4) ? many_small : random_image(between(1, 3)), amounts;
  const Array input = Array::random(mostly_float32(), shape);
  const Index mode = between(0, 3), rank = Index(shape.size());
  Values expected = input.values();
  for (Index dim = rank - 1, last = rank - between(1, mode ? 3 : rank); dim >= last; --dim) {
    const Index n = shape[dim], crop = mode == 3 ? 0 : (n - 1) / 2, most = lesser(n - 1, 6);
    const Index before = between(-crop, most), after = between(-crop, most);
    amounts.insert(amounts.end(), {before, after});
    std::vector<Reads> reads;
    for (Index i = -before; i < n + after; ++i) {
      const Index sources[] = {i, i < n ? std::abs(i) : 2 * (n - 1) - i, within(i, 0, n - 1), (i + n) % n};
      reads.push_back(mode || (i >= 0 && i < n) ? Reads{{sources[mode], 1}} : Reads{});
    }
    map_dimension(expected, shape, dim, reads, 1.5, plus);
  }
  expect_everywhere(operators::pad, {input, amounts, mode, 1.5}, expected, true);
});

const Suite kInterleave("interleave", [] {
  const Shape shape = random_image(between(0, 2));
  const DType type = any_type();
  std::vector<Array> tensors(between(1, one_in(2) ? 2 : 5));
  std::vector<Values> values;
  for (Array& tensor : tensors) values.push_back((tensor = Array::random(type, shape)).values());
  Values expected;
  const Index plane = count_of(shape) / shape[0] / shape[1];
  for (Index first = 0; first < count_of(shape); first += plane) {
    for (const Values& each : values)
      expected.insert(expected.end(), each.begin() + first, each.begin() + first + plane);
  }
  expect_everywhere(operators::interleave, {tensors}, expected, true);
});

// The first operand is copied between two random layouts, in which most sides are short.
const Suite kShortCopies("short_copies", [] {
  const Shape shape = random_shape(between(2, 4));
  const Array input = Array::random(DType::kFloat32, shape), other = Array::random(DType::kFloat32, shape);
  Values expected = input.values();
  for (const double value : other.values()) expected.push_back(value);
  expect_everywhere(operators::concatenate, {std::vector<Array>{input, other}, Index{0}}, expected, true);
});

// With whole numbers for sides, and a threshold that no ratio of theirs is near, rounding decides nothing.
const Suite kSuppress("suppress", [] {
  const Index count = size_up_to(40, 300);
  const double threshold = double(between(0, 9)) / 10 + 1e-4;
  Values sides, expected;
  const auto area = [&](Index a, Index b) {
    const auto length = [&](Index axis) {
      const double end = std::min(sides[4 * a + 2 + axis], sides[4 * b + 2 + axis]);
      return std::max(0., end - std::max(sides[4 * a + axis], sides[4 * b + axis]));
    };
    return length(0) * length(1);
  };
  for (Index box = 0; box < count; ++box) {
    const Index left = between(0, 20), top = between(0, 20);
    for (const Index side : {left, top, left + between(1, 6), top + between(1, 6)}) sides.push_back(double(side));
    bool keeps = true;
    for (Index other = 0; other < box; ++other) {
      const double shared = area(box, other);
      keeps &= !expected[other] || shared / (area(box, box) + area(other, other) - shared) <= threshold;
    }
    expected.push_back(keeps);
  }
  const Array boxes = Array::of(DType::kFloat32, {count, 4}, sides);
  expect_equal(any_machine().run(operators::suppress, {boxes, threshold}), expected);
});

}  // namespace
}  // namespace armops::test
