// Suites of seeded random cases. A case fails by throwing, through `require`.
#pragma once

#include <initializer_list>
#include <string>

#include "core/error.h"

namespace armops::test {

// Defining one at namespace scope registers it.
struct Suite {
  enum Runs { kRandomCases, kOnce };
  Suite(const char* name, void (*run_case)(), Runs runs = kRandomCases);
};

// What to print if the case fails or crashes from here on.
void set_context(std::string context);

// A case's draws depend only on its suite and its number, and are the same with every standard library.
Index between(Index low, Index high);
double normal();
inline bool one_in(Index n) { return between(1, n) == 1; }
inline Index size_up_to(Index usual, Index rare) { return between(1, one_in(6) ? rare : usual); }

template <class T>
T one_of(std::initializer_list<T> choices) {
  return choices.begin()[between(0, choices.size() - 1)];
}

}  // namespace armops::test
