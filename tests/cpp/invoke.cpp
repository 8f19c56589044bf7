#include "invoke.h"

#include <algorithm>
#include <cmath>
#include <latch>
#include <list>
#include <thread>

#include "expect.h"
#include "harness.h"
#include "kernels/select.h"

namespace armops::test {
namespace {

class ListReader final : public Arguments {
 public:
  explicit ListReader(const ArgumentList& list) : list_(list) {}

  std::vector<std::byte*> slots;

  Tensor tensor() override { return adopt(next<Array>()); }
  std::vector<Tensor> tensors() override {
    std::vector<Tensor> all;
    for (const Array& array : next<std::vector<Array>>()) all.push_back(adopt(array));
    return all;
  }
  Tensor optional_tensor() override { return tensor(); }
  Index integer() override { return next<Index>(); }
  double real() override { return next<double>(); }
  bool flag() override { return next<bool>(); }
  Integers integers() override { return next<Shape>(); }
  Reals reals() override { return next<Values>(); }

 private:
  Tensor adopt(const Array& array) {
    Tensor tensor = array.tensor();
    if (!array) return tensor;
    tensor.slot = Slot(slots.size());
    slots.push_back(tensor.data);
    return tensor;
  }
  template <class T>
  const T& next() {
    return std::get<T>(list_.at(read_++));
  }

  const ArgumentList& list_;
  size_t read_ = 0;
};

struct Describer {
  std::ostringstream text;

  void operator()(const Array& array) {
    array ? text << array.type << Integers(array.sizes) << " strides " << Integers(array.strides) : text << "None";
  }
  void operator()(const std::vector<Array>& arrays) {
    for (const Array& array : arrays) (*this)(array), text << " ";
  }
  void operator()(const Shape& values) { text << Integers(values); }
  void operator()(const Values& values) {
    for (const double value : values) text << value << " ";
  }
  void operator()(auto value) { text << value; }
};

void describe(const Machine& machine, const ArgumentList& arguments) {
  Describer describer;
  describer.text << machine.kernels->name << ", " << machine.threads << " threads";
  for (const Argument& argument : arguments) {
    describer.text << "; ";
    std::visit(describer, argument);
  }
  set_context(describer.text.str());
}

// In the same order, with room for more along one dimension.
Dims with_gaps(const Op& op) {
  Dims sizes = op.sizes;
  sizes[between(0, sizes.size() - 1)] += between(1, 20);
  return strides_in_order(sizes, memory_order(op.sizes, op.strides));
}

}  // namespace

Summary Machine::plan(const Operator& op, const ArgumentList& arguments) const {
  describe(*this, arguments);
  ListReader reader(arguments);
  return op.make(reader, {*kernels, threads, thread_costs})->summary();
}

Array Machine::run(const Operator& op, const ArgumentList& arguments) const {
  if (one_in(4)) check_storage(op, arguments);
  return run_as(op, arguments, {});
}

void Machine::check_storage(const Operator& op, const ArgumentList& arguments) const {
  ListReader reader(arguments);
  const std::unique_ptr<Op> planned = op.make(reader, {*kernels, threads, thread_costs});
  const Storage storage = planned->storage();
  if (planned->type != DType::kFloat32 || !(storage.moves || storage.reads)) return;
  const DType narrow = storage.only.value_or(one_of({DType::kFloat16, DType::kBFloat16}));
  ArgumentList stored = arguments;
  Slot slot = 0;
  const auto store = [&](Array& array) {
    if (array && ((storage.reads & bit_of(slot++) && !one_in(3)) || storage.moves)) array = array.as(narrow);
  };
  const auto for_each_array = [](ArgumentList& list, auto visit) {
    for (Argument& argument : list) {
      if (Array* array = std::get_if<Array>(&argument)) visit(*array);
      if (auto* arrays = std::get_if<std::vector<Array>>(&argument))
        std::for_each(arrays->begin(), arrays->end(), visit);
    }
  };
  for_each_array(stored, store);
  ArgumentList widened = stored;
  for_each_array(widened, [&](Array& array) { array = array.type == narrow ? array.as(DType::kFloat32) : array; });
  const DType output = storage.moves || (storage.writes && !one_in(3)) ? narrow : DType::kFloat32;
  const Values expected = run_as(op, widened, {}).values();
  const auto overflows = [](double value) { return std::isfinite(value) && std::abs(value) > 6e4; };
  if (std::any_of(expected.begin(), expected.end(), overflows)) return;
  const Array result = run_as(op, stored, output);
  require(result.type == output, "the output is ", result.type, ", not ", output);
  if (storage.moves) return expect_equal(result, expected);
  storage.rounds ? expect_reduced(result, expected, {}, narrow) : expect_activated(result, expected, {});
}

Array Machine::run_as(const Operator& op, const ArgumentList& arguments, std::optional<DType> output_type) const {
  describe(*this, arguments);
  Context context{.kernels = *kernels, .threads = threads, .thread_costs = thread_costs, .output_type = output_type};
  context.is_kept = keeps_plans;
  ListReader reader(arguments);
  std::unique_ptr<Op> planned = op.make(reader, context);
  if (planned->sizes.size() && planned->pieces().empty() && one_in(2)) {
    const Dims wanted = with_gaps(*planned);
    context.wanted_strides = wanted;
    context.is_kept = keeps_plans || one_in(2);
    ListReader again(arguments);
    planned = op.make(again, context);
  }
  const Dims &sizes = planned->sizes, &strides = planned->strides;
  const Array output = Array::allocate(planned->type, {sizes.begin(), sizes.end()}, {strides.begin(), strides.end()});
  if (!planned->is_empty()) run_once(*planned, reader.slots.data(), output.memory->data(), context, launch_threads);
  output.memory->make_read_only();
  output.check_gaps();
  return output;
}

std::vector<Machine> every_machine() {
  static const std::list<Kernels> with_tiny_caches = [] {
    std::list<Kernels> all(available_kernels().begin(), available_kernels().end());
    for (Kernels& each : all) each.caches = {16 * kKiB, 32 * kKiB};
    return all;
  }();
  constexpr tuning::ThreadCosts kFreeThreads{1e-3, 1e-3};
  std::vector<Machine> machines;
  for (const Kernels& tiny : with_tiny_caches) {
    const Kernels* kernels = one_in(3) ? &tiny : &available_kernels()[machines.size()];
    machines.push_back(one_in(3) ? Machine{kernels, between(2, 7), kFreeThreads} : Machine{kernels, one_in(4) ? 3 : 1});
  }
  return machines;
}

Machine any_machine() {
  const std::vector<Machine> machines = every_machine();
  return machines[between(0, machines.size() - 1)];
}

void launch_in_turn(Index workers, Work work, void* context) {
  for (Index worker = 0; worker < workers; ++worker) work(worker, context);
}

void launch_threads(Index workers, Work work, void* context) {
  // They start together, or the first would take every task of a small case before the second existed.
  std::latch ready(workers);
  std::vector<std::thread> threads;
  for (Index worker = 0; worker < workers; ++worker) {
    threads.emplace_back([&, worker] {
      ready.arrive_and_wait();
      work(worker, context);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace armops::test
