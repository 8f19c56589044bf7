#include "invoke.h"

#include <latch>
#include <list>
#include <thread>

#include "kernels/select.h"
#include "harness.h"

namespace armops::test {
namespace {

class ListReader final : public Arguments {
 public:
  explicit ListReader(const ArgumentList& list) : list_(list) {}

  Tensor tensor() override { return next<Array>().tensor(); }
  Tensor optional_tensor() override { return tensor(); }
  Index integer() override { return next<Index>(); }
  double real() override { return next<double>(); }
  bool flag() override { return next<bool>(); }
  Integers integers() override { return next<Shape>(); }
  Reals reals() override { return next<Values>(); }

 private:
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
  void operator()(const Shape& values) { text << Integers(values); }
  void operator()(const Values& values) {
    for (const double value : values) text << value << " ";
  }
  void operator()(auto value) { text << value; }
};

template <class Use>
void call(const Machine& machine, Operator* op, const ArgumentList& arguments, Use use) {
  Describer describer;
  describer.text << machine.kernels->name << ", " << machine.threads << " threads";
  for (const Argument& argument : arguments) {
    describer.text << "; ";
    std::visit(describer, argument);
  }
  set_context(describer.text.str());
  struct User final : CallUser {
    Use function;
    explicit User(Use use) : function(use) {}
    void use(const Call& planned) override { function(planned); }
  } user(use);
  ListReader reader(arguments);
  op(reader, {*machine.kernels, machine.threads}, user);
}

// The same kernels, which claim to be so slow that any work repays waking every thread.
struct SlowKernels {
  Arithmetic single, half;
  Int8Kernels int8;
  Kernels table;

  explicit SlowKernels(const Kernels& real)
      : single(*real.single), half(real.half ? *real.half : single), int8(*real.int8) {
    single.macs_per_cycle = half.macs_per_cycle = int8.macs_per_cycle = 1e-3;
    table = {real.name, &single, real.half ? &half : nullptr, real.movement, &int8};
  }
};

}  // namespace

Summary Machine::plan(Operator* op, const ArgumentList& arguments) const {
  Summary summary;
  call(*this, op, arguments, [&](const Call& planned) { summary = planned.summary(); });
  return summary;
}

Array Machine::run(Operator* op, const ArgumentList& arguments) const {
  Array output;
  call(*this, op, arguments, [&](const Call& planned) {
    const Integers sizes = planned.sizes, strides = planned.strides;
    output = Array::allocate(planned.type, {sizes.begin(), sizes.end()}, {strides.begin(), strides.end()});
    if (!planned.is_empty()) planned.run(output.memory->data(), launch_threads);
  });
  output.memory->make_read_only();
  return output;
}

std::vector<Machine> every_machine() {
  static const std::list<SlowKernels> slow(available_kernels().begin(), available_kernels().end());
  std::vector<Machine> machines;
  for (const SlowKernels& each : slow) {
    const Kernels& real = available_kernels()[machines.size()];
    machines.push_back(one_in(3) ? Machine{&each.table, between(2, 7)} : Machine{&real, one_in(4) ? 3 : 1});
  }
  return machines;
}

Machine any_machine() {
  const std::vector<Machine> machines = every_machine();
  return machines[between(0, machines.size() - 1)];
}

void launch_threads(Index workers, void (*work)(Index, void*), void* context) {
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
