// The operators on masks and indices, and a mixture's products, each against a loop over every output.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "expect.h"
#include "harness.h"
#include "invoke.h"
#include "ops/logic/operations.h"
#include "ops/product/panels.h"

namespace armops::test {
namespace {

DType index_type() { return one_of({DType::kInt64, DType::kInt32}); }
DType whole_type() { return one_in(2) ? index_type() : one_of({DType::kInt8, DType::kUInt8, DType::kBool}); }
DType any_type() { return one_in(2) ? whole_type() : mostly_float32(); }

Shape small_shape(Index rank) {
  Shape shape(rank);
  for (Index& size : shape) size = between(1, 4);
  if (rank) shape[between(0, rank - 1)] = size_up_to(30, 700);
  return shape;
}

Shape some_of(const Shape& shape) {
  Shape part(shape.begin() + between(0, shape.size()), shape.end());
  for (Index& size : part) size = one_in(3) ? 1 : size;
  return part;
}

Array whole_numbers(DType type, const Shape& shape, Index low, Index high) {
  Values values(count_of(shape));
  for (double& value : values) value = double(between(low, high));
  return Array::of(type, shape, values);
}

// Every type holds them, and many are equal.
Array small_numbers(DType type, const Shape& shape) {
  return whole_numbers(type, shape, type == DType::kBool || type == DType::kUInt8 ? 0 : -9,
                       type == DType::kBool ? 1 : 9);
}

void expect_exactly(const Operator& op, const ArgumentList& arguments, const Values& expected) {
  expect_equal(any_machine().run(op, arguments), expected);
}

void expect_refused(const Operator& op, const ArgumentList& arguments) {
  try {
    any_machine().run(op, arguments);
  } catch (const std::out_of_range&) {
    return;
  }
  fail("an index out of range was accepted");
}

Array filled_with(const Array& array, Index value) {
  Values values = array.values();
  for (double& each : values) each = double(value);
  return Array::of(array.type, array.sizes, values);
}

double result_of(Logic operation, Index x, Index y, Index z) {
  const Index quotient = y ? Index(std::floor(double(x) / double(y))) : 0;
  const Index results[] = {x,     0,      std::abs(x),  x ? y : z,     x == y,   x != y,
                           x < y, x <= y, x & y,        x | y,         x ^ y,    x + y,
                           x - y, x * y,  lesser(x, y), greater(x, y), quotient, y ? x - quotient * y : 0};
  return double(results[Index(operation)]);
}

const Suite kLogic("logic", [] {
  const auto operation = Logic(between(0, Index(Logic::kCount) - 1));
  const bool has_only_flags = one_in(5) && operation != Logic::kSubtract;
  const auto type = [&] { return has_only_flags ? DType::kBool : operation < Logic::kAnd ? any_type() : whole_type(); };
  const Shape shape = small_shape(between(0, 4));
  std::vector<Array> tensors;
  const Index count = operation < Logic::kWhere ? 1 : operation == Logic::kWhere ? 3 : 2, whole = between(0, count - 1);
  std::vector<Values> given(3, Values(count_of(shape)));
  for (Index i = 0; i < count; ++i) {
    tensors.push_back(small_numbers(type(), i == whole ? shape : some_of(shape)));
    given[i] = broadcast(tensors[i].values(), tensors[i].sizes, shape);
  }
  const DType output = operation >= Logic::kEqual && operation <= Logic::kAtMost ? DType::kBool : type();
  Values expected;
  for (Index i = 0; i < count_of(shape); ++i) {
    const double result = result_of(operation, Index(given[0][i]), Index(given[1][i]), Index(given[2][i]));
    expected.push_back(output == DType::kBool    ? result != 0
                       : output == DType::kUInt8 ? uint8_t(Index(result))
                                                 : result);
  }
  expect_exactly(operators::logic, {tensors, Index(operation), Index(output)}, expected);
});

const Suite kIndex("index", [] {
  const Shape shape = small_shape(between(1, 4));
  const Array input = small_numbers(any_type(), shape);
  const bool gathers = one_in(3);
  const Index rank = shape.size(), dim = between(0, rank - 1), count = gathers ? 1 : between(1, rank - dim);
  const Index outer = count_of({shape.begin(), shape.begin() + dim});
  const Index inner = count_of({shape.begin() + dim + count, shape.end()});
  Shape places = gathers ? shape : Shape(between(0, 2), between(1, 4));
  if (gathers) places[dim] = between(1, 5);
  std::vector<Array> indices;
  Values flat(count_of(places));
  for (Index i = 0; i < count; ++i) {
    const Index size = shape[dim + i];
    indices.push_back(whole_numbers(index_type(), i ? some_of(places) : places, -size, size - 1));
    const Values own = broadcast(indices[i].values(), indices[i].sizes, places);
    for (size_t j = 0; j < flat.size(); ++j) flat[j] = flat[j] * double(size) + double((Index(own[j]) + size) % size);
  }
  const Values values = input.values();
  const Index middle = gathers ? places[dim] : count_of(places), span = count_of(shape) / outer;
  Values expected;
  for (Index i = 0; i < outer * middle * inner; ++i)
    expected.push_back(
        values[i / inner / middle * span + Index(flat[gathers ? i : i / inner % middle]) * inner + i % inner]);
  expect_exactly(operators::index, {input, indices, dim, gathers}, expected);
  indices[0] = filled_with(indices[0], one_of<Index>({shape[dim], -shape[dim] - 1, INT32_MIN}));
  expect_refused(operators::index, {input, indices, dim, gathers});
});

const Suite kPlace("place", [] {
  const Shape shape = small_shape(between(1, 3));
  const bool wraps = one_in(2);
  const Index rows = shape[0], width = count_of(shape) / rows;
  const Array input = small_numbers(any_type(), shape),
              places = whole_numbers(index_type(), {rows}, wraps ? -rows : 0, rows - 1);
  const Values values = input.values(), to = places.values();
  Values expected(values.size());
  for (Index row = 0; row < rows; ++row)
    std::copy_n(&values[row * width], width, &expected[(Index(to[row]) + rows) % rows * width]);
  expect_exactly(operators::place, {input, places, wraps}, expected);
  expect_refused(operators::place, {input, filled_with(places, one_in(2) ? rows : wraps ? -rows - 1 : -1), wraps});
});

const Suite kSort("sort", [] {
  const Shape shape = small_shape(between(1, 3));
  const Array input = small_numbers(any_type(), shape);
  const Index length = shape.back(), count = one_in(2) ? -1 : between(1, one_in(2) ? length : lesser(length, 3));
  const Index kept = count < 0 ? length : count;
  const bool descending = one_in(2);
  const Values values = input.values(),
               found = any_machine().run(operators::sort, {input, count, descending, true}).values();
  for (Index row = 0; row < count_of(shape) / length; ++row) {
    const double* own = &values[row * length];
    Shape order(length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](Index i) { return std::pair(descending ? -own[i] : own[i], i); });
    std::vector<bool> is_taken(length);
    for (Index i = 0; i < kept; ++i) {
      const Index place = Index(found[row * kept + i]);
      require(!is_taken.at(place) && (count < 0 ? place == order[i] : own[place] == own[order[i]]), "place ", i,
              " of row ", row, " is ", place, ", not ", order[i]);
      is_taken[place] = true;
    }
  }
});

const Suite kCounts("counts", [] {
  const Shape shape = small_shape(between(1, 3));
  const Array terms = small_numbers(whole_type(), shape), numbers = small_numbers(index_type(), shape);
  const bool starts_at_zero = one_in(2);
  Values sums = terms.values(), counts(between(1, 12));
  for (auto row = sums.begin(); row != sums.end(); row += shape.back())
    starts_at_zero ? std::exclusive_scan(row, row + shape.back(), row, 0.)
                   : std::inclusive_scan(row, row + shape.back(), row);
  expect_exactly(operators::running_sum, {terms, starts_at_zero, Index(index_type())}, sums);
  for (const double number : numbers.values()) {
    if (number >= 0 && number < double(counts.size())) ++counts[Index(number)];
  }
  expect_exactly(operators::histogram, {numbers, Index(counts.size())}, counts);
});

// The product with one matrix has tests of its own, in every format.
const Suite kExperts("experts", [] {
  const Index experts = between(1, 6), rows = size_up_to(12, 900), depth = size_up_to(40, 100),
              columns = size_up_to(40, 90);
  const DType type = mostly_float32();
  const Array input = Array::random(type, {rows, depth}), weights = Array::random(type, {experts, depth, columns});
  Packing packing = one_of({Packing::kOwnType, Packing::kFours, Packing::kBlocksOf8Bits, Packing::kBlocksOf4Bits});
  if (!can_pack(type, Index(packing))) packing = Packing::kFloat32;
  const bool are_ends = one_in(2);
  Values choices = whole_numbers(DType::kInt32, {are_ends ? experts : rows}, are_ends ? 0 : -experts,
                                 are_ends ? rows + 2 : experts - 1)
                       .values();
  if (!one_in(3)) std::ranges::sort(choices);
  const Array given = Array::of(index_type(), {Index(choices.size())}, choices);
  const Machine machine = any_machine();
  const Array prepared = machine.run(operators::prepare_gemm, {weights, Index(packing)});
  const Shape operand{Index(type), experts, depth, columns};
  const Values all =
      machine
          .run(operators::gemm_prepared, {input, prepared, operand, Array{}, Array{}, 1., 1., Index{0}, 0., 0., false})
          .values();
  Values expected(rows * columns);
  for (Index row = 0; row < rows; ++row) {
    const Index expert =
        are_ends ? std::ranges::find_if(choices, [&](double end) { return end > double(row); }) - choices.begin()
                 : (Index(choices[row]) + experts) % experts;
    if (expert < experts) std::copy_n(&all[(expert * rows + row) * columns], columns, &expected[row * columns]);
  }
  expect_activated(machine.run(operators::experts, {input, prepared, operand, given, are_ends, false}), expected, {});
  if (!are_ends)
    expect_refused(operators::experts, {input, prepared, operand, filled_with(given, experts), false, false});
});

}  // namespace
}  // namespace armops::test
