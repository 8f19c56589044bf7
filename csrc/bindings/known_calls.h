// Runs a frozen module that is one stretch, past its Python and torch's dispatcher, which would cost a small model more
// than its arithmetic. torch_armops/_runtime/known_calls.py says what the functions take.
#pragma once

#include "bindings/python.h"

namespace armops {

void add_known_calls(PyObject* module);

}  // namespace armops
