// Attention, and the operators that transformers use beside it.
#include <algorithm>
#include <cmath>

#include "expect.h"
#include "harness.h"
#include "invoke.h"

namespace armops::test {
namespace {

enum SoftmaxMode : Index { kPlain, kLog, kSafe };

void take_softmax(double* values, Index count, Index step, Index mode) {
  double peak = -INFINITY, total = 0;
  for (Index i = 0; i < count; ++i) peak = std::max(peak, values[i * step]);
  for (Index i = 0; i < count; ++i) total += std::exp(values[i * step] - peak);
  for (Index i = 0; i < count; ++i) {
    double& x = values[i * step];
    x = mode == kLog ? x - peak - std::log(total) : mode == kSafe && peak == -INFINITY ? 0 : std::exp(x - peak) / total;
  }
}

// Some values, or nearly all, are minus infinity.
Array random_scores(const Shape& shape, double deviation) {
  Values values(count_of(shape));
  const Index hidden = one_of<Index>({0, 0, 3, 9});
  for (double& value : values) value = between(0, 9) < hidden ? -INFINITY : deviation * normal();
  return Array::of(DType::kFloat32, shape, values);
}

const Suite kSoftmax("softmax", [] {
  Shape shape(between(1, 4));
  for (Index& size : shape) size = size_up_to(7, 12);
  shape[between(0, shape.size() - 1)] = size_up_to(80, shape.size() < 3 ? 3000 : 300);
  const Index dim = between(0, shape.size() - 1), mode = between(kPlain, kSafe);
  const Array input = random_scores(shape, one_of({1., 40.})).as(mostly_float32());
  const Index dtype = Index(mostly_float32());
  Values expected = input.values();
  const Index step = count_of({shape.begin() + dim + 1, shape.end()});
  for (Index line = 0; line < count_of(shape) / shape[dim]; ++line)
    take_softmax(&expected[line / step * step * shape[dim] + line % step], shape[dim], step, mode);
  for (const Machine& machine : every_machine())
    expect_activated(machine.run(operators::softmax, {input, dim, mode, dtype}), expected, {});
});

Array random_mask(const Shape& scores) {
  if (one_in(3)) return {};
  Shape shape(scores.begin() + between(0, scores.size()), scores.end());
  for (Index& size : shape) size = one_in(3) ? 1 : size;
  if (one_in(2)) return random_scores(shape, 1).as(mostly_float32());
  Values flags(count_of(shape));
  const Index set = between(0, 10);
  for (double& flag : flags) flag = between(0, 9) < set;
  // The spare room of a static cache, or what is before a sliding window.
  if (const Index keys = shape.empty() ? 1 : shape.back(), edge = between(0, keys), end = between(0, 1); one_in(2)) {
    for (size_t i = 0; i < flags.size(); ++i) flags[i] = (Index(i) % keys >= edge) == end ? set % 2 : flags[i];
  }
  return Array::of(DType::kUInt8, shape, flags);
}

const Suite kAttention("attention", [] {
  const Index batch = between(1, 2), shared = between(1, 3), group = one_in(3) ? between(2, 3) : 1;
  const Index heads = shared * group, depth = one_in(2) ? one_of<Index>({16, 64}) : size_up_to(20, 150);
  const Index width = one_in(2) ? depth : size_up_to(20, 70);
  const bool decodes = one_in(2);
  const Index queries = decodes ? size_up_to(2, 8) : size_up_to(30, 150),
              keys = decodes ? between(1, one_of<Index>({40, 900})) : size_up_to(40, 600);
  const Index key_batch = one_in(4) ? 1 : batch;
  const DType precision = one_of({DType::kFloat32, DType::kFloat32, DType::kFloat16, DType::kBFloat16});
  const DType type = precision != DType::kFloat32 && one_in(2) ? precision : DType::kFloat32;
  const auto random = [&](const Shape& shape) { return Array::random(precision, shape).as(type); };
  const Array query = random({batch, heads, queries, depth}), key = random({key_batch, shared, keys, depth}),
              value = random({batch, shared, keys, width});
  const Shape scores_shape{batch, heads, queries, keys};
  Array mask = random_mask(scores_shape);
  const Values masks = mask ? broadcast(mask.values(), mask.sizes, scores_shape) : Values(count_of(scores_shape));
  if (mask.type == DType::kUInt8) mask.type = DType::kBool;
  const double scale = one_of({1., 2., -1., 0.}) / std::sqrt(double(depth)),
               fill = one_of<double>({-INFINITY, -1e9, 0.5});
  const bool causal = one_in(3), true_hides = one_in(2), zeroes = one_in(2);

  const Values q = query.values(), k = key.values(), v = value.values();
  Values expected(batch * heads * queries * width), scores(keys);
  for (Index row = 0; row < batch * heads * queries; ++row) {
    const Index n = row / queries / heads, head = row / queries % heads / group;
    for (Index j = 0; j < keys; ++j) {
      double product = 0;
      for (Index d = 0; d < depth; ++d)
        product += q[row * depth + d] * k[((n % key_batch * shared + head) * keys + j) * depth + d];
      const double given = masks[row * keys + j];
      scores[j] = mask.type != DType::kBool   ? scale * product + given
                  : bool(given) == true_hides ? fill
                                              : scale * product;
      if (causal && j > row % queries) scores[j] = -INFINITY;
    }
    take_softmax(scores.data(), keys, 1, zeroes ? kSafe : kPlain);
    for (Index j = 0; j < keys; ++j) {
      for (Index d = 0; d < width; ++d)
        expected[row * width + d] += scores[j] * v[((n * shared + head) * keys + j) * width + d];
    }
  }
  const bool by_depth = one_in(2);
  const double given_scale = by_depth ? scale * std::sqrt(double(depth)) : scale;
  const ArgumentList arguments{query,  key,        value,  mask,     given_scale,     fill,
                               causal, true_hides, zeroes, by_depth, Index(precision)};
  for (const Machine& machine : every_machine()) {
    const Array result = machine.run(operators::attention, arguments);
    precision == DType::kFloat32 ? expect_activated(result, expected, {})
                                 : expect_reduced(result, expected, {}, precision);
  }
});

const Suite kRotate("rotate", [] {
  Shape shape(between(0, 3));
  for (Index& size : shape) size = size_up_to(4, 12);
  Shape angles(shape.begin() + between(0, shape.size()), shape.end());
  for (Index& size : angles) size = one_in(2) ? 1 : size;
  const Index pairs = size_up_to(20, 80), width = 2 * pairs + (one_in(3) ? between(1, 9) : 0), rows = count_of(shape);
  const Index row_angles = one_in(2) ? pairs : 2 * pairs;
  const bool interleaved = one_in(2);
  Shape all_angles = shape;
  shape.push_back(width), angles.push_back(row_angles), all_angles.push_back(row_angles);
  const Array input = Array::random(mostly_float32(), shape), cos = Array::random(mostly_float32(), angles),
              sin = Array::random(mostly_float32(), angles);
  const Values given = input.values(), c = broadcast(cos.values(), angles, all_angles),
               s = broadcast(sin.values(), angles, all_angles);
  Values expected = given;
  for (Index row = 0; row < rows; ++row) {
    for (Index pair = 0; pair < pairs; ++pair) {
      const Index x = interleaved ? 2 * pair : pair, y = interleaved ? x + 1 : x + pairs;
      const auto angle = [&](Index element) { return row * row_angles + (row_angles == pairs ? pair : element); };
      expected[row * width + x] = given[row * width + x] * c[angle(x)] - given[row * width + y] * s[angle(x)];
      expected[row * width + y] = given[row * width + y] * c[angle(y)] + given[row * width + x] * s[angle(y)];
    }
  }
  const Index dtype = one_in(2) ? -1 : Index(mostly_float32());
  for (const Machine& machine : every_machine())
    expect_activated(machine.run(operators::rotate, {input, cos, sin, pairs, interleaved, dtype}), expected, {});
});

const Suite kEmbedding("embedding", [] {
  const Index entries = size_up_to(9, 100), width = size_up_to(40, 200);
  const Array weight = Array::random(one_of({DType::kFloat32, DType::kBFloat16}), {entries, width});
  Shape shape(between(0, 3));
  for (Index& size : shape) size = size_up_to(5, 20);
  const Values table = weight.values();
  Values indices(count_of(shape)), expected;
  for (double& index : indices) {
    const Index entry = between(0, entries - 1);
    index = double(entry);
    expected.insert(expected.end(), table.begin() + entry * width, table.begin() + (entry + 1) * width);
  }
  const Machine machine = any_machine();
  expect_equal(machine.run(operators::embedding, {weight, Array::of(DType::kInt32, shape, indices), one_in(2)}),
               expected);

  indices[between(0, indices.size() - 1)] = double(one_of<Index>({-1, entries, INT32_MAX, INT32_MIN}));
  try {
    machine.run(operators::embedding, {weight, Array::of(DType::kInt32, shape, indices), false});
  } catch (const std::out_of_range&) {
    return;
  }
  fail("an index out of range was accepted");
});

}  // namespace
}  // namespace armops::test
