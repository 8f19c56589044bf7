#include <cmath>

#include "expect.h"
#include "harness.h"
#include "invoke.h"

namespace armops::test {
namespace {

constexpr double kEps = 1e-5;

// Normal values about a mean that may be far larger than their deviation.
Array random_input(const Shape& shape, double mean) {
  Values values(count_of(shape));
  for (double& value : values) value = mean + normal();
  return Array::of(DType::kFloat32, shape, values);
}

Array perhaps(const Shape& shape, DType type) { return one_in(3) ? Array{} : Array::random(type, shape); }

// Normalises each run of `count` values.
Values normalised(Values values, Index count, bool centres) {
  for (auto run = values.begin(); run != values.end(); run += count) {
    double mean = 0, variance = 0;
    for (Index i = 0; i < count && centres; ++i) mean += run[i] / double(count);
    for (Index i = 0; i < count; ++i) variance += (run[i] - mean) * (run[i] - mean) / double(count);
    for (Index i = 0; i < count; ++i) run[i] = (run[i] - mean) / std::sqrt(variance + kEps);
  }
  return values;
}

// `head` is the operator's own arguments, and `spread` the shape in which the weight and bias broadcast.
void check_norm(const Operator& op, ArgumentList head, Values expected, const Shape& shape, const Shape& affine,
                const Shape& spread) {
  const bool takes_any_type = &op == &operators::layer_norm;
  const auto type = [&] { return takes_any_type ? mostly_float32() : DType::kFloat32; };
  const Array weight = perhaps(affine, type()), bias = perhaps(affine, type()),
              residual = one_in(2) ? Array{} : perhaps(shape, type());
  const bool residual_last = residual && one_in(2);
  const Activation f = random_activation();
  const Values weights = weight ? broadcast(weight.values(), spread, shape) : Values(expected.size(), 1),
               biases = bias ? broadcast(bias.values(), spread, shape) : Values(expected.size()),
               added = residual ? residual.values() : Values(expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    const double scaled = expected[i] * weights[i] + biases[i];
    expected[i] = (residual_last ? activate(f, scaled) : scaled) + added[i];
  }
  head.insert(head.end(), {weight, bias, kEps, residual, residual_last, Index(f.kind), double(f.a), double(f.b)});
  if (takes_any_type) head.push_back(Index(type()));
  for (const Machine& machine : every_machine())
    expect_activated(machine.run(op, head), expected, residual_last ? Activation{} : f);
}

const Suite kLayerNorm("layer_norm", [] {
  Shape shape(between(1, 4));
  for (Index& size : shape) size = size_up_to(5, 9);
  shape.back() = size_up_to(70, shape.size() < 3 ? 5000 : 200);
  const Index dims = one_in(3) ? between(1, shape.size()) : 1;
  const bool centres = !one_in(3);
  const Array input = random_input(shape, one_of({0., 3., 1000.})).as(mostly_float32()),
              addend = one_in(2) ? Array{} : perhaps(shape, mostly_float32());
  Values values = input.values();
  const Values added = addend.values();
  for (size_t i = 0; i < added.size(); ++i) values[i] = float(values[i] + added[i]);
  const Shape affine(shape.end() - dims, shape.end());
  check_norm(operators::layer_norm, {input, dims, centres, addend}, normalised(values, count_of(affine), centres),
             shape, affine, affine);
});

const Suite kGroupNorm("group_norm", [] {
  const Index groups = size_up_to(5, 40), width = one_in(2) ? 1 : size_up_to(4, 20);
  Shape shape{between(1, 3), groups * width}, spread{groups * width};
  for (Index dims = between(0, 3); dims > 0; --dims) shape.push_back(size_up_to(6, 12));
  if (one_in(8) && shape[1] < 40) shape = {between(1, 2), shape[1], between(30, 80), 70};
  spread.resize(shape.size() - 1, 1);
  const Array input = random_input(shape, one_of({0., 3., 1000.}));
  check_norm(operators::group_norm, {input, width == 1 && one_in(2) ? 0 : groups},
             normalised(input.values(), count_of(shape) / shape[0] / groups, true), shape, {shape[1]}, spread);
});

}  // namespace
}  // namespace armops::test
