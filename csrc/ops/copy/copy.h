#pragma once

#include "ops/op.h"

namespace armops {

// (input). A stretch's own step, which writes with the wanted strides whatever they are.
MakeOp make_copy;

// For an op whose every output reads only the same place of its operands: rows along the outermost dimension that
// follows the batch.
std::optional<Locality> pointwise_locality(Integers sizes, Integers strides);

}  // namespace armops
