#include <cmath>
#include <numeric>

#include "core/scratch.h"
#include "expect.h"
#include "harness.h"
#include "invoke.h"
#include "kernels/select.h"
#include "ops/epilogue.h"

namespace armops::test {
namespace {

Shape joined(Shape batch, const Shape& rest) {
  batch.insert(batch.end(), rest.begin(), rest.end());
  return batch;
}

// A shape that broadcasts to this one.
Shape narrowed(const Shape& shape) {
  Shape result(shape.begin() + (one_in(2) ? 0 : between(0, shape.size())), shape.end());
  for (Index& size : result) size = one_in(4) ? 1 : size;
  return result;
}

struct Product {
  Index m, k, n;
  Shape batch, a_batch, b_batch;

  Product() {
    do {
      m = size_up_to(14, 900), k = one_in(50) ? 0 : size_up_to(40, 2500), n = size_up_to(70, 600);
      batch.assign(one_in(2) ? 0 : between(1, 2), 0);
      for (Index& size : batch) size = between(1, 3);
    } while (count_of(batch) * m * (k + 8) * n > 1'500'000);
    (one_in(2) ? a_batch : b_batch) = batch;
    (a_batch.empty() ? a_batch : b_batch) = narrowed(batch);
  }

  Shape a() const { return joined(a_batch, {m, k}); }
  Shape b() const { return joined(b_batch, {k, n}); }
  Shape output() const { return joined(batch, {m, n}); }
  double deviation() const { return 1 / std::sqrt(greater(k, 1)); }

  Values multiply(const Values& a_values, const Values& b_values) const {
    const Values left = broadcast(a_values, a(), joined(batch, {m, k})),
                 right = broadcast(b_values, b(), joined(batch, {k, n}));
    Values sums(count_of(output()));
    for (Index row = 0; row < count_of(batch) * m; ++row) {
      for (Index i = 0; i < k; ++i) {
        for (Index column = 0; column < n; ++column) {
          sums[row * n + column] += left[row * k + i] * right[(row / m * k + i) * n + column];
        }
      }
    }
    return sums;
  }

  void add(Values& sums, const Array& addend, double factor) const {
    if (!addend) return;
    const Values values = broadcast(addend.values(), addend.sizes, output());
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += factor * values[i];
  }
};

// Weights prepared on one instruction set must serve the others.
Array prepared(const Array& b) {
  const Index packings = b.type == DType::kBFloat16 ? 3 : b.type == DType::kFloat16 ? 2 : 1;
  return any_machine().run(operators::prepare_gemm, {b, one_in(2) ? packings - 1 : between(0, packings - 1)});
}

Array gemm(const Machine& machine, const Array& a, const Array& b, bool prepares, const Array& c = {},
           const Array& residual = {}, double alpha = 1, double beta = 1, const Activation& f = {},
           bool fast_math = false) {
  if (!prepares)
    return machine.run(operators::gemm, {a, b, c, alpha, beta, Index(f.kind), double(f.a), double(f.b), fast_math});
  const Shape operand = joined({Index(b.type)}, b.sizes);
  return machine.run(operators::gemm_prepared, {a, prepared(b), operand, c, residual, alpha, beta, Index(f.kind),
                                                double(f.a), double(f.b), fast_math});
}

const Suite kFloat("gemm", [] {
  const Product product;
  const DType type = one_of({DType::kFloat32, DType::kFloat32, DType::kFloat16, DType::kBFloat16});
  const bool prepares = one_in(2);
  const Array a = Array::random(type, product.a()), b = Array::random(type, product.b(), product.deviation());
  const Array c = one_in(3) ? Array{} : Array::random(type, one_in(2) ? Shape{product.n} : narrowed(product.output()));
  const Array residual = prepares && one_in(2) ? Array::random(type, product.output()) : Array{};
  const double alpha = one_of({1., 1., -0.75}), beta = one_of({1., 1., 0.5, 0.});
  const Activation activation = random_activation();
  Values sums = product.multiply(a.values(), b.values());
  for (double& sum : sums) sum *= alpha;
  product.add(sums, c, beta);
  product.add(sums, residual, 1);
  const bool fast_math = type == DType::kFloat16 && !one_in(3),
             widens = type != DType::kFloat32 && prepares && one_in(2);
  const auto given = [&](const Array& array) { return widens ? array.as(DType::kFloat32) : array; };
  for (const Machine& machine : every_machine()) {
    const Array result =
        gemm(machine, given(a), b, prepares, given(c), given(residual), alpha, beta, activation, fast_math);
    widens&& fast_math ? expect_reduced(result, sums, activation, type)
                       : expect_activated(result, sums, activation, fast_math);
  }
});

// In half precision alone, a sum of 2,048 equal terms stops growing.
const Suite kDeep(
    "gemm_deep",
    [] {
      const Index depth = 300'000;
      const Array a = Array::of(DType::kFloat16, {2, depth}, Values(2 * depth, 0.0625)),
                  b = Array::of(DType::kFloat16, {depth, 1}, Values(depth, 0.046875));
      const Array panels = any_machine().run(operators::prepare_gemm, {b, Index(1)});
      const ArgumentList arguments{a,  panels, Shape{Index(b.type), depth, 1}, Array{}, Array{}, 1., 1., Index(0), 0.,
                                   0., true};
      const Array result = Machine{&available_kernels()[0], 1}.run(operators::gemm_prepared, arguments);
      expect_activated(result, Values(2, depth * 0.0625 * 0.046875), {}, true);
    },
    Suite::kOnce);

// Every float16, through each activation that has a half-precision form.
const Suite kHalfActivations(
    "half_activations",
    [] {
      using enum ActivationKind;
      for (const ActivationKind kind : {kLeakyRelu, kHardsigmoid, kHardswish, kSilu, kGelu, kGeluTanh}) {
        const Array values = Array::allocate(DType::kFloat16, {1 << 16}, {1});
        std::iota(buffer_at<uint16_t>(values.memory->data(), 0), buffer_at<uint16_t>(values.memory->data(), 2 << 16),
                  0);
        const Values before = values.values();
        const Activation f{kind, 0.1f, 0};
        Epilogue{f}.apply(available_kernels()[0], {values.memory->data(), values.type, 0, 1, 1 << 16, 0});
        const Values after = values.values();
        for (size_t i = 0; i < before.size(); ++i) {
          if (std::isinf(before[i])) continue;
          const double exact = activate(f, before[i]),
                       allowed = 1.5e-3 * std::max(std::abs(exact), std::min(std::abs(before[i]), 1.)) + 1e-7;
          require(std::isnan(exact) ? std::isnan(after[i]) : std::abs(after[i] - exact) <= allowed, "activation ",
                  Index(kind), " of ", before[i], " is ", after[i], ", not ", exact);
        }
      }
    },
    Suite::kOnce);

const Suite kEightBit("gemm_8bit", [] {
  const Product product;
  const Array a = Array::random(one_of({DType::kUInt8, DType::kInt8}), product.a());
  const Array b = Array::random(one_of({a.type, DType::kInt8}), product.b());
  const Values sums = product.multiply(a.values(), b.values());
  for (const Machine& machine : every_machine()) expect_equal(gemm(machine, a, b, one_in(2)), sums);
});

const Suite kDynamic("linear_dynamic", [] {
  Product product;
  product.a_batch = product.batch, product.b_batch = {};
  // Rows that 8 bits hold exactly, so that no rounding is left to chance.
  Values rows(count_of(product.a())), column_scales(product.n);
  for (Index i = 0; i < Index(rows.size()); ++i) {
    const Index row = i / product.k;
    rows[i] = double((i % product.k == row % product.k ? 127 : between(-127, 127)) * (1 + row % 3)) / 256;
  }
  for (double& scale : column_scales) scale = product.deviation() / double(between(40, 120));
  const Array input = Array::of(DType::kFloat32, product.a(), rows), weight = Array::random(DType::kInt8, product.b());
  const Array scales = Array::of(DType::kFloat32, {product.n}, column_scales);
  const Array bias = one_in(3) ? Array{} : Array::random(DType::kFloat32, {product.n});
  const Array residual = one_in(2) ? Array{} : Array::random(DType::kFloat32, product.output());
  const Activation f = random_activation();
  Values sums = product.multiply(rows, weight.values());
  for (size_t i = 0; i < sums.size(); ++i) sums[i] *= column_scales[i % product.n];
  product.add(sums, bias, 1);
  product.add(sums, residual, 1);
  for (const Machine& machine : every_machine()) {
    const ArgumentList arguments{input,    prepared(weight), scales,      bias,
                                 residual, Index(f.kind),    double(f.a), double(f.b)};
    expect_activated(machine.run(operators::linear_dynamic, arguments), sums, f);
  }
});

}  // namespace
}  // namespace armops::test
