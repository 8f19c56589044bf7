#include "runtime/schedule.h"

#include "runtime/bands.h"

namespace armops {
namespace {

// For each buffer, the steps from the first that touches it to the last. The caller touches its own at both ends.
std::vector<Range> uses_of_buffers(const Setting& setting, const Graph& graph) {
  const Index steps = Index(graph.steps.size());
  std::vector<Range> uses(graph.values.size(), Range{steps, 0});
  const auto touch = [&](const Value& value, Range when) {
    Range& use = uses[value.place.buffer];
    use = {lesser(use.begin, when.begin), greater(use.end, when.end)};
  };
  for (Index i = 0; i < steps; ++i) {
    for (const Value& operand : graph.steps[i].operands) touch(operand, {i, i + 1});
    touch(graph.steps[i].output, {i, i + 1});
  }
  for (const Index output : setting.program.outputs) touch(graph.values[output], {-1, steps + 1});
  return uses;
}

}  // namespace

Schedule make_schedule(const Setting& setting, const Graph& graph) {
  const Index steps = Index(graph.steps.size());
  const std::vector<Range> uses = uses_of_buffers(setting, graph);
  // The most cycles that bands can save from each step on, and where the run that starts there ends if there is one.
  std::vector<double> savings(steps + 1);
  std::vector<Index> run_ends(steps);
  for (Index first = steps - 1; first >= 0; --first) {
    savings[first] = savings[first + 1];
    Run run(setting, graph, uses, first);
    for (Index end = first + 1; end <= lesser(steps, first + tuning::kMaxBandSteps) && run.extend(); ++end) {
      const double saving = run.saved_cycles() + savings[end];
      if (end > first + 1 && saving > savings[first]) savings[first] = saving, run_ends[first] = end;
    }
  }

  Schedule schedule;
  schedule.buffer_bytes = graph.buffer_bytes;
  for (Index i = 0; i < steps;) {
    if (const Index end = run_ends[i]) {
      Run run(setting, graph, uses, i);
      for (Index j = i; j < end; ++j) run.extend();
      if (run.add_bands(schedule)) {
        i = end;
        continue;
      }
    }
    const Step& step = graph.steps[i++];
    std::vector<Address> read;
    for (const Value& operand : step.operands) read.push_back(address_of(operand));
    schedule.add(step, step.op.get(), read, address_of(step.output));
  }
  return schedule;
}

}  // namespace armops
