// A pool of our own, for calls that torch's would serve badly.
#pragma once

#include "core/crew.h"
#include "cpu/cores.h"

namespace armops {

// The CPUs that the calling thread may use, less any that would hold up a step.
CpuSet useful_cpus();

// A Launch. It wakes only as many threads as there are workers, keeps them on the useful CPUs, and never waits for one
// that has not begun. While one caller has the pool, others run their workers in turn. Its threads start when they are
// first needed, and end before a fork.
void launch_on_own_threads(Index workers, Work work, void* context);

}  // namespace armops
