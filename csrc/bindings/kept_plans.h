// Runs a module's call on a plan that is kept with its weight, past torch's dispatcher.
// torch_armops/_ops/kept_plans.py says what the functions take.
#pragma once

#include "bindings/python.h"

namespace armops {

void add_kept_plans(PyObject* module);

}  // namespace armops
