// How work divides among more threads than a test machine has cores.
#include <algorithm>

#include "harness.h"
#include "invoke.h"
#include "kernels/select.h"
#include "layers.h"

namespace armops::test {
namespace {

constexpr Index kThreads = 64;
// Tasks are whole tiles and panels, so the busiest thread has somewhat more than the mean.
constexpr double kLeastBusyShare = 0.75;

// Planning reads no data.
Array shaped(const Shape& sizes, DType type = DType::kFloat32) {
  const Dims strides = sizes.size() == 4 ? channels_last_strides(sizes) : contiguous_strides(sizes);
  Array array = Array::allocate(type, {}, {});
  array.sizes = sizes;
  array.strides.assign(Integers(strides).begin(), Integers(strides).end());
  return array;
}

void expect_even(const Operator& op, const ArgumentList& arguments) {
  for (const Kernels& kernels : available_kernels()) {
    const Split split = Machine{&kernels, kThreads}.plan(op, arguments).split;
    // Each task goes to the thread that is free first.
    std::vector<Index> loads(kThreads);
    for (Index task = 0; task < split.tasks(); ++task) {
      *std::min_element(loads.begin(), loads.end()) += length(split.rows_of(task)) * length(split.units_of(task));
    }
    const double busy =
        double(split.rows * split.units) / double(kThreads * *std::max_element(loads.begin(), loads.end()));
    require(busy >= kLeastBusyShare, split.tasks(), " tasks over ", split.rows, " rows and ", split.units,
            " units keep ", kThreads, " threads busy for only ", busy, " of the time");
  }
}

void expect_even_layer(Index inputs, Index outputs, Index size, Index kernel, Index stride = 1, Index groups = 1,
                       DType type = DType::kFloat32) {
  const Extent extent{size, kernel, stride, 1, kernel / 2, kernel / 2};
  const LayerCase layer{1, groups, inputs / groups, outputs / groups, extent, extent, Algorithm{}};
  expect_even(operators::best_form, layer.query(shaped(layer.input(), type), shaped(layer.weight(), type)));
}

void expect_even_product(const Shape& a, const Shape& b) {
  expect_even(operators::gemm, {shaped(a), shaped(b), Array{}, 1., 1., Index(0), 0., 0., false});
}

// Each has enough work to repay waking all the threads.
const Suite kBatchOne(
    "64_threads_at_batch_1",
    [] {
      expect_even_layer(64, 64, 224, 3);
      expect_even_layer(64, 64, 56, 3);
      expect_even_layer(128, 128, 28, 3);
      expect_even_layer(256, 256, 14, 3);
      expect_even_layer(512, 512, 7, 3);
      expect_even_layer(128, 128, 56, 3, 2);
      expect_even_layer(64, 256, 56, 1);
      expect_even_layer(2048, 512, 7, 1);
      expect_even_layer(3, 64, 224, 7, 2);
      expect_even_layer(192, 192, 112, 3, 1, 192);
      expect_even_layer(768, 768, 28, 7, 1, 768);
      expect_even_layer(256, 256, 28, 3, 1, 1, DType::kInt8);
      expect_even_product({1, 4096}, {4096, 4096});
      expect_even_product({16384, 512}, {512, 8});
      expect_even_product({128, 768}, {768, 3072});
      expect_even_product({12, 256, 64}, {12, 64, 256});
    },
    Suite::kOnce);

const Suite kCovers("split", [] {
  const Index rows = size_up_to(40, 3000), units = size_up_to(8, 70), max_rows = between(1, 400),
              threads = size_up_to(8, 130);
  const Split split = split_work(rows, units, max_rows, threads, {double(between(0, 32)), one_of({0.5, 1.})});
  std::vector<int> visits(rows * units);
  Team{threads, launch_threads, nullptr, 0}.run(split.tasks(), [&](Index task, std::byte*) {
    const Range down = split.rows_of(task), across = split.units_of(task);
    for (Index row = down.begin; row < down.end; ++row) {
      for (Index unit = across.begin; unit < across.end; ++unit) ++visits[row * units + unit];
    }
  });
  require(std::count(visits.begin(), visits.end(), 1) == rows * units, "some work was not done exactly once");
  for (Index task = 0; task < split.tasks(); ++task) {
    const Index count = length(split.rows_of(task));
    require(count >= 1 && count <= max_rows && length(split.units_of(task)) >= 1, "a task is empty or too large");
  }
});

}  // namespace
}  // namespace armops::test
