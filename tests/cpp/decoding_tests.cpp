// What the runtime has for a decoder's tokens: writes to a cache, revised plans and the lane.
#include <algorithm>
#include <cstring>
#include <thread>

#include "harness.h"
#include "invoke.h"
#include "kernels/select.h"
#include "runtime/lane.h"
#include "runtime/stretch.h"

namespace armops::test {
namespace {

using NodeArgument = armops::Argument;

NodeArgument value(Index number) { return {NodeArgument::kValue, number}; }
NodeArgument integer(Index number) { return {NodeArgument::kInteger, number}; }
NodeArgument list(std::vector<NodeArgument> items) { return {NodeArgument::kList, 0, 0, std::move(items)}; }

// Contiguous and writable.
Array random_cache(const Shape& sizes) {
  const Dims strides = contiguous_strides(sizes);
  const Array cache = Array::allocate(DType::kFloat32, sizes, {strides.begin(), strides.end()});
  std::generate_n(reinterpret_cast<float*>(cache.memory->data()), count_of(sizes), normal);
  return cache;
}

// Gives the last output's values, if it has a buffer of its own.
Values run(Stretch& stretch, const std::vector<Array>& inputs, Index threads) {
  std::vector<Tensor> tensors;
  std::vector<std::byte*> given, returned;
  for (const Array& input : inputs) tensors.push_back(input.tensor()), given.push_back(input.memory->data());
  const auto plan = stretch.plan_for(tensors, {}, available_kernels()[0], threads);
  std::vector<std::shared_ptr<Guarded>> buffers;
  for (const Index buffer : plan->returned_buffers())
    returned.push_back(buffers.emplace_back(std::make_shared<Guarded>(plan->buffer_bytes(buffer), true))->data());
  require(!plan->run(given, returned, launch_threads, nullptr), "a step left its range");
  if (buffers.empty()) return {};
  const Value& last = plan->value(stretch.program().outputs.back());
  const Dims& strides = last.place.strides;
  return Array{last.type, {last.sizes.begin(), last.sizes.end()}, {strides.begin(), strides.end()}, buffers.back()}
      .values();
}

void write_rows(Values& cache, const Shape& sizes, const Array& rows, const Shape& places) {
  const Values written = rows.values();
  for (Index i = 0; i < Index(written.size()); ++i) {
    const Index row = i / sizes[2] % rows.sizes[1], head = i / sizes[2] / rows.sizes[1];
    cache[(head * sizes[1] + places[row]) * sizes[2] + i % sizes[2]] = written[i];
  }
}

// One stretch runs at every length, mostly by revising its plan, and a new one plans each length afresh.
const Suite kGrowingCache("growing_cache", [] {
  const Index heads = between(1, 3), width = between(1, 20), count = between(1, 3), threads = one_of({1, 3});
  const Shape whole{heads, between(2, 9) * count + 1, width};
  const auto softmax = [](Index input, Index dim) {
    return Node::named("_softmax", {value(input), integer(dim), integer(0), integer(-1)});
  };
  // Its buffers in the arena grow with the cache, beside others that do not, and one is joined from two.
  const Program program{2,
                        0,
                        {Node::named("append", {value(0), value(1), integer(1)}), softmax(1, 2), softmax(2, 1),
                         Node::named("slice", {value(4), integer(1), integer(-count), integer(INT64_MAX), integer(1)}),
                         softmax(5, 2), Node::named("_concatenate", {list({value(3), value(6)}), integer(2)}),
                         one_in(2) ? softmax(7, 2) : softmax(4, 2)},
                        {2, 8}};
  Stretch kept(program);
  const Array cache = random_cache(whole);
  Values expected = cache.values();
  for (Index length = 1; length + count <= whole[1]; length += count) {
    const Array rows = Array::random(DType::kFloat32, {heads, count, width});
    const Array past{cache.type, {heads, length, width}, cache.strides, cache.memory};
    const Values result = run(kept, {past, rows}, threads);
    Shape places(count);
    std::iota(places.begin(), places.end(), length);
    write_rows(expected, whole, rows, places);
    require(cache.values() == expected, "the cache is wrong at length ", length);
    Stretch fresh(program);
    const Values wanted = run(fresh, {past, rows}, threads);
    const auto is_close = [](double a, double b) { return std::abs(a - b) < 1e-6; };
    require(std::ranges::equal(result, wanted, is_close), "a revised plan differs at length ", length);
  }
});

const Suite kRevision(
    "revised_plan",
    [] {
      const auto softmax = [](Index input) {
        return Node::named("_softmax", {value(input), integer(1), integer(0), integer(-1)});
      };
      Stretch stretch({2, 0, {softmax(0), softmax(1)}, {2, 3}});
      const Array steady = random_cache({2, 8});
      const auto plan_for = [&](Index length) {
        const Array growing = random_cache({2, length});
        return stretch.plan_for(std::vector{steady.tensor(), growing.tensor()}, {}, available_kernels()[0], 1);
      };
      const auto first = plan_for(5), second = plan_for(6), huge = plan_for(available_kernels()[0].caches.l2);
      const auto op = [](const auto& plan, Index task) { return plan->schedule().tasks[task].op; };
      require(op(first, 0) == op(second, 0) && op(first, 1) != op(second, 1), "just one step must be made again");
      require(op(first, 0) != op(huge, 0), "a size beyond the cache must be planned afresh");
    },
    Suite::kOnce);

const Suite kStaticCache("static_cache", [] {
  const Shape whole{between(1, 3), between(1, 9), between(1, 20)};
  const Array cache = random_cache(whole), rows = Array::random(DType::kFloat32, {whole[0], between(1, 4), whole[2]});
  Shape places(rows.sizes[1]);
  for (Index& place : places) place = between(0, whole[1] - 1);
  const bool is_outside = one_in(4);
  if (is_outside) places[0] = one_of({Index{-1}, whole[1]});
  const Array index = Array::allocate(DType::kInt64, {rows.sizes[1]}, {1});
  std::memcpy(index.memory->data(), places.data(), places.size() * sizeof(Index));
  Values expected = cache.values();
  if (!is_outside) write_rows(expected, whole, rows, places);

  Stretch stretch({3, 0, {Node::named("put", {value(0), integer(1), value(1), value(2)})}, {3}});
  bool is_refused = false;
  try {
    run(stretch, {cache, index, rows}, one_of({1, 3}));
  } catch (const std::out_of_range&) {
    is_refused = true;
  }
  require(is_refused == is_outside && cache.values() == expected, "rows ", Integers(places), " were not put right");
});

// Each job needs all that the one before it wrote, whichever threads took part in that.
const Suite kLane("lane", [] {
  static Lane& lane = *new Lane(launch_threads, [] {});
  require(lane.open() && !lane.open(), "the lane must have one caller at a time");
  const Index jobs = between(0, 6), failing = between(0, 2 * jobs), threads = between(2, 4);
  const bool throws = one_in(2), waits = !one_in(4);
  Shape counts(between(1, 40));
  for (Index job = 0; job < jobs; ++job) {
    lane.push([&, job](Launch launch) {
      require(!throws || job != failing, "the job fails");
      Crew::gather(threads, launch, [&](Crew& crew) {
        Team{threads, nullptr, nullptr, 0, &crew}.run(Index(counts.size()),
                                                      [&](Index i, std::byte*) { counts[i] += counts[i] == job; });
      });
      return job != failing;
    });
    if (one_in(3)) std::this_thread::yield();
    if (one_in(6)) lane.wait();
  }
  const bool has_succeeded = waits && lane.wait();
  lane.close();
  const Index done = failing < jobs ? failing + !throws : jobs;
  require(!waits || (has_succeeded == (failing >= jobs) && counts[0] == done), counts[0], " jobs ran, not ", done);
  require(std::ranges::count(counts, counts[0]) == std::ssize(counts), "a job was left half done");
});

}  // namespace
}  // namespace armops::test
