// Weights in blocks: their packing, and their products against the dequantised weights.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "expect.h"
#include "harness.h"
#include "invoke.h"
#include "kernels/blockwise/contract.h"
#include "ops/product/panels.h"

namespace armops::test {
namespace {

DType any_float() { return one_of({DType::kFloat32, DType::kFloat32, DType::kFloat16, DType::kBFloat16}); }

// Equal magnitudes are the worst case for sums in 16 bits.
Values normal_or_equal(Index count, double size) {
  const Index kind = between(0, 5);
  Values values(count);
  for (double& value : values) value = size * (kind == 0 ? 1 : kind == 1 ? std::copysign(1, normal()) : normal());
  return values;
}

double peak_of(const Values& values, Index first, Index count, Index stride = 1) {
  double peak = 0;
  for (Index i = 0; i < count; ++i) peak = std::max(peak, std::abs(values[first + i * stride]));
  return peak;
}

struct Layer {
  Index depth, outputs;
  Packing packing = one_of({Packing::kBlocksOf8Bits, Packing::kBlocksOf4Bits});
  Array given, prepared, bias;
  Values weights;  // Dequantised, as [outputs][depth].

  Layer(DType type, Index depth, Index outputs) : depth(depth), outputs(outputs) {
    given = Array::of(type, {depth, outputs}, normal_or_equal(depth * outputs, 1 / std::sqrt(depth)));
    prepared = any_machine().run(operators::prepare_gemm, {given, Index(packing)});
    if (one_in(2)) bias = Array::random(type, {outputs});
    Values all(outputs);
    std::iota(all.begin(), all.end(), 0);
    const Array indices = Array::of(DType::kInt32, {outputs}, all);
    weights = any_machine().run(operators::embedding_prepared, {prepared, indices, operand(), true}).values();
  }

  Shape operand() const { return {Index(given.type), depth, outputs}; }

  Array run(const Machine& machine, const Array& a, const Array& residual = {}, const Activation& f = {}) const {
    return machine.run(operators::gemm_prepared, {a, prepared, operand(), bias, residual, 1., 1., Index(f.kind),
                                                  double(f.a), double(f.b), false});
  }
};

Array random_rows(DType type, Index rows, Index depth) {
  const Shape shape = rows % 2 ? Shape{rows, depth} : Shape{2, rows / 2, depth};
  return Array::of(type, shape, normal_or_equal(rows * depth, 1));
}

double rounding_of(DType type) { return type == DType::kBFloat16 ? 0x1p-8 : type == DType::kFloat16 ? 0x1p-11 : 1e-5; }

// The most that rounding one input of a block costs: half a step, of the coarsest that 16-bit sums can need.
constexpr double kHalfStep = .5 * 4 / (kLongestHalf - kRoundingLength);

// `limit` is the largest magnitude that may set a block's step.
void expect_product(const Layer& layer, const Array& a, const Array& residual, const Activation& activation,
                    const Array& result, double limit = INFINITY) {
  const Values rows = a.values(), found = result.values();
  const Values bias = layer.bias ? layer.bias.values() : Values(layer.outputs);
  const Values added = residual ? residual.values() : Values(found.size());
  for (size_t i = 0; i < found.size(); ++i) {
    const Index row = i / layer.outputs * layer.depth, column = i % layer.outputs;
    double sum = bias[column] + added[i], rounding = 0, size = std::abs(sum);
    for (Index first = 0; first < layer.depth; first += kBlockDepth) {
      const Index count = lesser(kBlockDepth, layer.depth - first);
      const double error = kHalfStep * std::min(limit, peak_of(rows, row + first, count));
      for (Index k = first; k < first + count; ++k) {
        const double weight = layer.weights[column * layer.depth + k];
        sum += rows[row + k] * weight;
        size += std::abs(rows[row + k] * weight);
        rounding += std::abs(weight) * error;
      }
    }
    const double expected = activate(activation, sum);
    const double allowed = rounding + 2e-6 * size + rounding_of(result.type) * (std::abs(expected) + 1e-3);
    require(std::abs(found[i] - expected) <= allowed, "value ", i, " is ", found[i], ", not ", expected, " within ",
            allowed);
  }
}

const Suite kPacking("blockwise_packing", [] {
  const Layer layer(any_float(), size_up_to(100, 700), size_up_to(40, 100));
  const Values given = layer.given.values();
  double errors = 0, squares = 0;
  for (Index i = 0; i < layer.depth * layer.outputs; ++i) {
    errors += std::pow(layer.weights[i % layer.outputs * layer.depth + i / layer.outputs] - given[i], 2);
    squares += given[i] * given[i];
  }
  const double error = std::sqrt(errors / squares), spare = given.size() < 500 ? 1.5 : 1;
  require(error <= spare * (layer.packing == Packing::kBlocksOf8Bits ? .012 : .09), "the weights are off by ", error);
  for (const Machine& machine : every_machine()) {
    const Array again = machine.run(operators::prepare_gemm, {layer.given, Index(layer.packing)});
    require(!std::memcmp(again.memory->data(), layer.prepared.memory->data(), again.sizes[0]), "the packings differ");
  }
});

const Suite kProduct("blockwise", [] {
  const DType type = any_float();
  Index rows, depth, outputs;
  do rows = size_up_to(20, 300), depth = size_up_to(130, 900), outputs = size_up_to(50, 2200);
  while (rows * depth * outputs > 500'000);
  const Layer layer(type, depth, outputs);
  const Array a = random_rows(type, rows, depth);
  Shape shape = a.sizes;
  shape.back() = outputs;
  const Array residual = one_in(2) ? Array::random(type, shape) : Array{};
  const Activation activation = one_in(4) ? Activation{ActivationKind::kTanh, 1, 1} : random_clamp();
  for (const Machine& machine : every_machine())
    expect_product(layer, a, residual, activation, layer.run(machine, a, residual, activation));
});

// Levels that a scale of 1 holds exactly leave only float32's rounding, so no wrong product can hide.
const Suite kExact("blockwise_exact", [] {
  const Index rows = between(1, 19), depth = kBlockDepth * between(2, 6);
  const Layer layer(DType::kFloat32, depth, between(1, 40));
  Values values(rows * depth);
  for (double& value : values) value = between(-25, 25);
  for (Index first = 0; first < rows * depth; first += kBlockDepth) {
    const Index place = first + between(0, kBlockDepth - 1);
    values[place] = one_of({-127, 127});
    values[place ^ 1] = 0;
  }
  const Array a = Array::of(DType::kFloat32, {rows, depth}, values);
  for (const Machine& machine : every_machine()) expect_product(layer, a, {}, {}, layer.run(machine, a), 0);
});

const Suite kOutliers("blockwise_outliers", [] {
  const Index rows = between(1, 19), depth = between(1, 200);
  const Layer layer(DType::kFloat32, depth, between(1, 40));
  Values values = normal_or_equal(rows * depth, 1);
  const double ordinary = peak_of(values, 0, rows * depth), scale = one_of({1., 1., 1e-25, 1e22});
  for (Index row = 0; row < rows; ++row) values[row * depth + between(0, depth - 1)] = one_of({1., -300., 1e4, -1e7});
  for (double& value : values) value *= scale;
  const Array a = Array::of(DType::kFloat32, {rows, depth}, values);
  for (const Machine& machine : every_machine())
    expect_product(layer, a, {}, {}, layer.run(machine, a), std::max(ordinary, 1.) * scale);
});

const Suite kNotFinite("blockwise_not_finite", [] {
  const Index rows = between(1, 12), depth = between(1, 100), outputs = between(1, 40);
  const Index bad_row = between(0, rows - 1), bad_output = between(0, outputs - 1);
  Layer layer(any_float(), depth, outputs);
  const auto spoiled = [](const Array& array, Index place) {
    Values values = array.values();
    values[place] = one_of<double>({NAN, INFINITY, -INFINITY});
    return Array::of(array.type, array.sizes, values);
  };
  const Array a = spoiled(random_rows(layer.given.type, rows, depth), bad_row * depth + between(0, depth - 1));
  const Array weights = spoiled(layer.given, between(0, depth - 1) * outputs + bad_output);
  layer.prepared = any_machine().run(operators::prepare_gemm, {weights, Index(layer.packing)});
  for (const Machine& machine : every_machine()) {
    const Values found = layer.run(machine, a, {}, random_clamp()).values();
    for (Index i = 0; i < rows * outputs; ++i)
      require(std::isnan(found[i]) == (i / outputs == bad_row || i % outputs == bad_output), "value ", i, " is ",
              found[i]);
  }
});

const Suite kJoined("blockwise_joined", [] {
  const DType type = any_float();
  const bool gates = one_in(2);
  const Index rows = size_up_to(10, 70), depth = between(1, 100), first = size_up_to(40, 300);
  std::vector<Layer> layers{{type, depth, first}, {type, depth, gates ? first : between(1, 40)}};
  if (!gates && one_in(2)) layers.emplace_back(type, depth, between(1, 40));
  Shape operand{Index(type), depth};
  Array weights[3], biases[3];
  for (size_t i = 0; i < layers.size(); ++i) {
    operand.push_back(layers[i].outputs);
    weights[i] = layers[i].prepared;
    biases[i] = layers[i].bias;
  }
  const Array a = random_rows(type, rows, depth);
  const Activation f = gates ? Activation{ActivationKind::kSilu, 0, 0} : Activation{};
  for (const Machine& machine : every_machine()) {
    std::vector<Values> apart;
    for (Layer layer : layers) {
      layer.bias = layer.bias.as(DType::kFloat32);
      apart.push_back(layer.run(machine, a.as(DType::kFloat32)).values());
    }
    Values expected;
    for (Index row = 0; row < rows && !gates; ++row) {
      for (size_t i = 0; i < layers.size(); ++i)
        std::copy_n(apart[i].begin() + row * layers[i].outputs, layers[i].outputs, std::back_inserter(expected));
    }
    for (Index i = 0; i < rows * first && gates; ++i) expected.push_back(activate(f, apart[0][i]) * apart[1][i]);
    expect_activated(machine.run(operators::gemm_joined, {a, weights[0], weights[1], weights[2], operand, biases[0],
                                                          biases[1], biases[2], Index(f.kind), 0., 0., gates}),
                     expected, {});
  }
});

}  // namespace
}  // namespace armops::test
