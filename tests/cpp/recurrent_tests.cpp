#include <algorithm>
#include <cmath>

#include "expect.h"
#include "harness.h"
#include "invoke.h"
#include "ops/product/panels.h"
#include "ops/recurrent/kernels.h"

namespace armops::test {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// row @ matrices[direction], where the matrices are [directions, the row's size, columns].
Values times(const Values& row, const Values& matrices, Index direction, Index columns) {
  Values sums(columns);
  for (size_t k = 0; k < row.size(); ++k) {
    for (Index j = 0; j < columns; ++j) sums[j] += row[k] * matrices[(direction * row.size() + k) * columns + j];
  }
  return sums;
}

Values row_of(const Values& all, Index row, Index size) {
  return all.empty() ? Values(size) : Values(all.begin() + row * size, all.begin() + (row + 1) * size);
}

struct Case {
  Cell cell = Cell(between(0, Index(Cell::kCount) - 1));
  Index directions = between(1, 2), batch = size_up_to(7, 60), steps = between(1, 5);
  Index units = size_up_to(40, batch < 3 ? 620 : 90), gates = gates_of(cell) * units;
  bool projects = cell == Cell::kLstm && one_in(2), is_packed = one_in(3);
  Index width = projects ? between(1, units) : units;
  Values batch_sizes = Values(steps, double(batch));
  Index rows = 0;

  Case() {
    for (Index step = 1; step < steps && is_packed; ++step) batch_sizes[step] = between(1, batch_sizes[step - 1]);
    for (const double size : batch_sizes) rows += Index(size);
  }

  // Returns the hidden state before any projection.
  Values advance(const Values& x, const Values& s, const Values& hidden, Values& memory) const {
    Values next(units);
    for (Index u = 0; u < units; ++u) {
      const auto sum = [&](Index gate) { return x[gate * units + u] + s[gate * units + u]; };
      if (cell == Cell::kLstm) {
        memory[u] = sigmoid(sum(1)) * memory[u] + sigmoid(sum(0)) * std::tanh(sum(2));
        next[u] = sigmoid(sum(3)) * std::tanh(memory[u]);
      } else if (cell == Cell::kGru) {
        const double candidate = std::tanh(x[2 * units + u] + sigmoid(sum(0)) * s[2 * units + u]);
        next[u] = candidate + sigmoid(sum(1)) * (hidden[u] - candidate);
      } else {
        next[u] = cell == Cell::kTanh ? std::tanh(sum(0)) : std::max(sum(0), 0.);
      }
    }
    return next;
  }

  Values expected(const Values& inputs, const Values& weights, const Values& bias, const Values& first_hidden,
                  const Values& first_memory, const Values& projection) const {
    const Index pieces = cell == Cell::kLstm ? ceil_div(units, width) : 0;
    Values output((rows + (1 + pieces) * batch) * directions * width);
    for (Index d = 0; d < directions; ++d) {
      const auto at = [&](Index row) { return output.begin() + (row * directions + d) * width; };
      for (Index sequence = 0; sequence < batch; ++sequence) {
        std::vector<Index> own_rows;
        for (Index step = 0, first = 0; step < steps; first += Index(batch_sizes[step++])) {
          if (sequence < batch_sizes[step]) own_rows.push_back(first + sequence);
        }
        if (d == 1) std::reverse(own_rows.begin(), own_rows.end());
        Values hidden = row_of(first_hidden, d * batch + sequence, width);
        Values memory = row_of(first_memory, d * batch + sequence, units);
        for (const Index row : own_rows) {
          Values sums = times(hidden, weights, d, gates);
          for (Index j = 0; j < gates && !bias.empty(); ++j) sums[j] += bias[d * gates + j];
          hidden = advance(row_of(inputs, row * directions + d, gates), sums, hidden, memory);
          if (projects) hidden = times(hidden, projection, d, width);
          std::copy(hidden.begin(), hidden.end(), at(row));
        }
        std::copy(hidden.begin(), hidden.end(), at(rows + sequence));
        for (Index u = 0; u < units && pieces; ++u)
          at(rows + (1 + u / width) * batch + sequence)[u % width] = memory[u];
      }
    }
    return output;
  }
};

Array perhaps(const Shape& shape) { return one_in(3) ? Array{} : Array::random(DType::kFloat32, shape); }

Array int64_vector(const Values& values) {
  const Index count = Index(values.size());
  const Array array{DType::kInt64, {count}, {1}, std::make_shared<Guarded>(count * sizeof(int64_t), true)};
  std::copy(values.begin(), values.end(), reinterpret_cast<int64_t*>(array.memory->data()));
  return array;
}

// As a share of the largest value. The weights are exact, so this is for rounding the states and the sums.
double tolerance(DType weights, const Summary& plan) {
  if (is_8bit(weights)) return 3e-2;
  return !plan.arithmetic ? 1e-5 : plan.arithmetic == DType::kFloat16 ? 1e-2 : 2e-2;
}

const Suite kRecurrence("recurrence", [] {
  const Case c;
  const DType type = one_in(2) ? DType::kFloat32 : one_of({DType::kFloat16, DType::kBFloat16, DType::kInt8});
  const Index columns = c.directions * c.gates;
  const double deviation = 0.7 / std::sqrt(double(c.width));
  const Array weights = Array::random(type, {c.directions, c.width, c.gates}, deviation);
  Values real_weights = weights.values();
  Array scales;
  if (is_8bit(type)) {
    Values steps(columns);
    for (double& step : steps) step = deviation / double(between(70, 140));
    scales = Array::of(DType::kFloat32, {columns}, steps);
    steps = broadcast(scales.values(), {c.directions, 1, c.gates}, weights.sizes);
    for (size_t i = 0; i < steps.size(); ++i) real_weights[i] *= steps[i];
  }
  const Array gates =
      Array::random(DType::kFloat32, c.is_packed ? Shape{c.rows, columns} : Shape{c.steps, c.batch, columns});
  const Array bias = perhaps({columns});
  const Shape state{c.directions, c.batch, c.width};
  const Array hidden = c.is_packed ? Array::random(DType::kFloat32, state) : perhaps(state);
  const Array memory = c.cell == Cell::kLstm ? perhaps({c.directions, c.batch, c.units}) : Array{};
  const Array projection =
      c.projects ? Array::random(DType::kFloat32, {c.directions, c.units, c.width}, 1 / std::sqrt(double(c.units)))
                 : Array{};
  const Values expected =
      c.expected(gates.values(), real_weights, bias.values(), hidden.values(), memory.values(), projection.values());
  double largest = 1;
  for (const double value : expected) largest = std::max(largest, std::abs(value));

  Index packing = between(0, Index(Packing::kFours));
  while (!can_pack(type, packing)) --packing;
  const Array prepared = any_machine().run(operators::prepare_gemm, {weights, packing});
  const ArgumentList arguments{
      gates,
      prepared,
      Shape{Index(type), c.directions, c.width, c.gates},
      Index(c.cell),
      bias,
      hidden,
      memory,
      c.projects ? any_machine().run(operators::prepare_gemm, {projection, Index{0}}) : Array{},
      c.is_packed ? int64_vector(c.batch_sizes) : Array{},
      scales,
      one_in(2)};
  for (const Machine& machine : every_machine()) {
    const double allowed = largest * tolerance(type, machine.plan(operators::recurrence, arguments));
    const Values result = machine.run(operators::recurrence, arguments).values();
    require(result.size() == expected.size(), "the output has ", result.size(), " values, not ", expected.size());
    for (size_t i = 0; i < result.size(); ++i)
      require(std::abs(result[i] - expected[i]) <= allowed, "value ", i, " is ", result[i], ", not ", expected[i]);
  }
});

}  // namespace
}  // namespace armops::test
