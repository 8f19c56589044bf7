// Calls operators as the bindings do, without torch.
#pragma once

#include <variant>

#include "array.h"
#include "ops/list.h"

namespace armops::test {

using Argument = std::variant<Array, std::vector<Array>, Index, double, bool, Shape, Values>;
using ArgumentList = std::vector<Argument>;

// An instruction set, its caches and a thread count.
struct Machine {
  const Kernels* kernels;
  Index threads;
  tuning::ThreadCosts thread_costs = tuning::kPoolCosts;
  bool keeps_plans = false;  // Otherwise only some are kept.

  Summary plan(const Operator& op, const ArgumentList& arguments) const;
  // The result is read-only, since it may be the next call's prepared weights.
  // Some runs ask for an output with gaps between its rows, as a piece of a concatenation has.
  // Some are also made with float32 values stored in 16 bits, as in a stretch, and must then agree.
  Array run(const Operator& op, const ArgumentList& arguments) const;

 private:
  Array run_as(const Operator& op, const ArgumentList& arguments, std::optional<DType> output_type) const;
  void check_storage(const Operator& op, const ArgumentList& arguments) const;
};

// One for each instruction set. Some have several threads, which they use even for small cases, and tiny caches.
std::vector<Machine> every_machine();
Machine any_machine();

// A Launch with a real thread for each worker.
void launch_threads(Index workers, Work work, void* context);
// As torch does inside another parallel region.
void launch_in_turn(Index workers, Work work, void* context);

}  // namespace armops::test
