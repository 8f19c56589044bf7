// Calls operators as the bindings do, without torch.
#pragma once

#include <variant>

#include "array.h"
#include "ops/op.h"

namespace armops::test {

using Argument = std::variant<Array, Index, double, bool, Shape, Values>;
using ArgumentList = std::vector<Argument>;

// An instruction set and a thread count.
struct Machine {
  const Kernels* kernels;
  Index threads;

  Summary plan(Operator* op, const ArgumentList& arguments) const;
  // The result is read-only, since it may be the next call's prepared weights.
  Array run(Operator* op, const ArgumentList& arguments) const;
};

// One for each instruction set. Some have several threads, which they use even for small cases.
std::vector<Machine> every_machine();
Machine any_machine();

// A Launch with a real thread for each worker.
void launch_threads(Index workers, void (*work)(Index, void*), void* context);

}  // namespace armops::test
