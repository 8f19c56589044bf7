// Steps that write to their first operand, which is an input of the stretch. They serve a decoder's caches.
// They are no operators of torch's, so no saved file can call them. torch_armops/_runtime/writes.py has their twins.
#pragma once

#include "runtime/program.h"

namespace armops {

// Null if there is none.
const Operator* find_write(std::string_view name);

bool is_write(const Node& node);

}  // namespace armops
