// Usage: run_tests [cases in each suite [suite [first case]]]
#include "harness.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <numeric>

#include "kernels/select.h"

namespace armops::test {
namespace {

constexpr Index kDefaultCases = 1000;

struct Entry {
  void (*run_case)();
  Suite::Runs runs;
};

std::map<std::string, Entry>& suites() {
  static std::map<std::string, Entry> registered;
  return registered;
}

uint64_t state;
std::string current_case, current_context;

// SplitMix64.
uint64_t next_bits() {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

void print_case() {
  for (const std::string* text : {&current_case, &current_context}) {
    if (write(STDERR_FILENO, text->data(), text->size()) < 0) return;
  }
}

// Names the case, then leaves the signal to whoever had it, which may be a sanitizer.
template <int Signal>
void name_case_on() {
  static struct sigaction previous;
  struct sigaction action = {};
  action.sa_handler = [](int) {
    print_case();
    sigaction(Signal, &previous, nullptr);
  };
  sigaction(Signal, &action, &previous);
}

Index count_failures(const std::string& name, const Entry& suite, Index first, Index cases) {
  constexpr Index kMaxReported = 3;
  Index failures = 0;
  for (Index number = first; number < first + cases; ++number) {
    state = std::accumulate(name.begin(), name.end(), uint64_t(number),
                            [](uint64_t hash, char c) { return hash * 131 + c; });
    current_case = "FAILED: run_tests 1 " + name + " " + std::to_string(number) + "\n";
    current_context.clear();
    try {
      suite.run_case();
    } catch (const std::exception& error) {
      if (++failures > kMaxReported) continue;
      print_case();
      std::fprintf(stderr, "  %s\n", error.what());
    }
  }
  return failures;
}

int run_suites(Index cases, const std::string& only, Index first) {
  if (cases < 1 || (!only.empty() && !suites().contains(only))) {
    std::fputs("Usage: run_tests [cases in each suite [suite [first case]]]\n", stderr);
    return EXIT_FAILURE;
  }
  name_case_on<SIGSEGV>();
  name_case_on<SIGBUS>();
  name_case_on<SIGILL>();
  name_case_on<SIGFPE>();
  name_case_on<SIGABRT>();
  std::printf("Instruction sets:");
  for (const Kernels& kernels : available_kernels()) std::printf(" %s", kernels.name);
  std::printf("\n");
  bool passed = true;
  for (const auto& [name, suite] : suites()) {
    if (!only.empty() && name != only) continue;
    std::fflush(stdout);
    const Index count = suite.runs == Suite::kOnce ? 1 : cases, failures = count_failures(name, suite, first, count);
    std::printf("  %-22s %ld of %ld passed\n", name.c_str(), long(count - failures), long(count));
    passed &= failures == 0;
  }
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

Suite::Suite(const char* name, void (*run_case)(), Runs runs) { suites()[name] = {run_case, runs}; }

void set_context(std::string context) { current_context = "  " + std::move(context) + "\n"; }

Index between(Index low, Index high) { return low + Index(next_bits() % uint64_t(high - low + 1)); }

// The sum of four uniform values is near enough, and far cheaper to emulate than a logarithm.
double normal() {
  const uint64_t bits = next_bits();
  const Index sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
  return double(sum - 2 * 0xffff) / 37837.2;
}

}  // namespace armops::test

int main(int count, char** arguments) {
  using namespace armops::test;
  return run_suites(count > 1 ? std::atol(arguments[1]) : kDefaultCases, count > 2 ? arguments[2] : "",
                    count > 3 ? std::atol(arguments[3]) : 0);
}
