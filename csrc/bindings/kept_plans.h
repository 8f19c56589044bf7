// Runs a module's call on a plan that is kept with its weight, past torch's dispatcher.
// torch_armops/_ops/kept_plans.py says what the functions take.
#pragma once

#include "bindings/python.h"

namespace armops {

void add_kept_plans(PyObject* module);

// Whether a mode, a transform or the profiler should see this thread's calls.
bool is_observed();
bool is_autocast_enabled();
// Whether the dispatcher would hand its memory to our kernel as it is, and record no gradient.
bool is_plain(PyObject* tensor);

}  // namespace armops
