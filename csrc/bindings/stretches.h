// The stretches that Python has defined, by their handles.
#pragma once

#include "bindings/torch.h"
#include "runtime/stretch.h"

namespace armops {

Index define_stretch(Program program);
void release_stretch(Index handle);

// The kernels of arm::_bind_stretch and arm::_stretch.
void bind_stretch(StableIValue* stack, uint64_t, uint64_t);
void run_stretch(StableIValue* stack, uint64_t, uint64_t);

// Has this thread's next run only start, as ahead.h describes. Its outputs have no values until that is waited for.
void defer_next_stretch(bool defers);

// A run, as it really went.
struct Timing {
  std::shared_ptr<const Program> program;
  std::shared_ptr<const Plan> plan;
  std::vector<double> seconds;  // For each task.
};

// Has this thread's next run timed, and then gives that timing.
void time_next_stretch();
Timing take_timing();

}  // namespace armops
