// The arguments of arm::_recurrence, and their checks.
#pragma once

#include "ops/recurrent/kernels.h"
#include "ops/recurrent/step_product.h"

namespace armops {

struct RecurrenceRequest {
  Tensor gates, prepared;
  Integers operand;
  Index cell;
  Tensor bias, hidden, memory, projection, batch_sizes, weight_scales;
  bool fast_math;
};

// What a request comes to.
struct Recurrence {
  Cell cell;
  Index directions, steps, batch;
  Index units;  // Of each gate.
  Index width;  // Of the hidden state: fewer than the units, as a rule, if it is projected.
  StepWeights weights;
  std::optional<StepWeights> projection;

  Recurrence(const RecurrenceRequest& request, const Context& context);

  Index gate_columns() const { return gates_of(cell) * units; }
  // The final states follow the outputs, in the room of this many more steps.
  Index state_steps() const { return 1 + (cell == Cell::kLstm ? ceil_div(units, width) : 0); }
};

// The first of a packed batch's sizes that is wrong, if they do not fall from `batch` and add up to `rows`.
std::optional<Index> wrong_batch_size(const int64_t* sizes, Index stride, Index steps, Index batch, Index rows);

}  // namespace armops
