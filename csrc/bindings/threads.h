// How many threads a call uses, and whose.
#pragma once

#include "core/crew.h"

namespace armops {

// torch's count, or fewer if the calling thread's affinity, the process's quota or slow cores leave fewer CPUs.
Index usable_threads();

// Takes the place of all three, unless it is zero. Returns the count that it replaces.
Index assume_cpus(Index count);

// Whether OpenMP confines the calling thread to one place, which any thread of ours would then share with it.
bool are_threads_bound();

// A Launch.
void launch_workers(Index workers, Work work, void* context);

}  // namespace armops
