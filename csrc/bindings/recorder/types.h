// The recorder as Python sees it.
#pragma once

#include "bindings/python.h"

namespace armops::recorder {

void add_to(PyObject* module);

}  // namespace armops::recorder
