// Which of a schedule's tasks round to float16, and whether their numbers fitted it.
#pragma once

#include "runtime/half_range.h"
#include "runtime/schedule.h"

namespace armops {

class RangeChecks {
 public:
  // It points into the schedule.
  RangeChecks(const Setting& setting, const Schedule& schedule);

  // A run gathers its findings there, since a step's tensors are judged whole though they are made in bands.
  Index scratch_bytes() const { return findings_ * Index{sizeof(Finding)}; }
  void start(std::byte* scratch) const;

  bool covers(size_t task) const { return task < checks_.size() && checks_[task].task; }
  // Just after the task, which ran on those operands and raised those flags.
  bool passes(size_t task, std::byte* const* slots, const std::byte* output, const FloatFlags& flags,
              std::byte* scratch) const;

 private:
  // About one of a step's tensors, so far.
  struct Finding {
    Peak peak = Peak::kZero;
    bool underflowed = false;
  };
  struct Check {
    const Task* task = nullptr;
    uint64_t rounded_slots = 0;
    Index first_finding = 0;  // Its step has one for the output, and then one for each operand.
    bool ends_step = false;
  };

  std::vector<Check> checks_;  // For each task, or empty if none is covered.
  Index findings_ = 0;
};

}  // namespace armops
