#include "runtime/range_checks.h"

#include <algorithm>

#include "core/scratch.h"

namespace armops {
namespace {

// For an op that computes in float32, and whose output the stretch has chosen to store in float16.
bool rounds_output(const Setting& setting, const Task& task) {
  const auto found = setting.output_types.find(task.step->node);
  if (found == setting.output_types.end() || found->second != DType::kFloat16) return false;
  return !task.op->storage().moves;
}

}  // namespace

RangeChecks::RangeChecks(const Setting& setting, const Schedule& schedule) {
  if (!setting.context.kernels.half) return;
  std::map<const Step*, Index> first_findings;
  // Backwards, so that a step is first met at its last task.
  for (Index i = Index(schedule.tasks.size()) - 1; i >= 0; --i) {
    const Task& task = schedule.tasks[i];
    if (!task.op) continue;
    const bool multiplies = multiplies_in_half(*task.op);
    if (!multiplies && !rounds_output(setting, task)) continue;
    const auto [place, is_new] = first_findings.emplace(task.step, findings_);
    if (is_new) findings_ += 1 + length(task.operands);
    checks_.resize(schedule.tasks.size());
    checks_[i] = {.task = &task,
                  .rounded_slots = multiplies ? task.op->storage().reads : 0,
                  .first_finding = place->second,
                  .ends_step = is_new};
  }
}

void RangeChecks::start(std::byte* scratch) const {
  std::uninitialized_fill_n(buffer_at<Finding>(scratch, 0), findings_, Finding{});
}

bool RangeChecks::passes(size_t number, std::byte* const* slots, const std::byte* output, const FloatFlags& flags,
                         std::byte* scratch) const {
  if (flags.overflowed()) return false;
  const Check& check = checks_[number];
  const Op& op = *check.task->op;
  const std::vector<Value>& operands = check.task->band ? *check.task->band : check.task->step->operands;
  Finding* findings = buffer_at<Finding>(scratch, 0) + check.first_finding;
  bool is_large_enough = true;
  const auto look = [&](Finding& finding, const std::byte* data, DType type, Integers sizes, Integers strides) {
    if (finding.peak != Peak::kOrdinary) finding.peak = std::max(finding.peak, peak_of(data, type, sizes, strides));
    is_large_enough &= !is_too_small(finding.peak, finding.underflowed);
  };
  findings[0].underflowed |= flags.underflowed();
  look(findings[0], output, op.type, op.sizes, op.strides);
  for (Slot slot = 0; slot < Slot(operands.size()); ++slot) {
    const Value& operand = operands[slot];
    if (check.rounded_slots & bit_of(slot))
      look(findings[1 + slot], slots[slot], operand.type, operand.sizes, operand.place.strides);
  }
  return is_large_enough || !check.ends_step;
}

}  // namespace armops
