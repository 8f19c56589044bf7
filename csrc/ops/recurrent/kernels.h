#pragma once

#include "kernels/contract.h"

namespace armops {

// The numbers are in saved programs.
enum class Cell { kTanh, kRelu, kGru, kLstm, kCount };

static constexpr Index gates_of(Cell cell) { return cell == Cell::kLstm ? 4 : cell == Cell::kGru ? 3 : 1; }

// One step of some sequences, once its products are known. A row of gates has `units` values for each gate in turn, in
// torch's order. Only the rows of `from_input` have gaps between them.
struct CellArgs {
  const float* from_input;  // With its own bias.
  Index input_stride;
  const float* from_state;
  const float* state_bias;  // One row.
  float* hidden;            // A GRU reads it first.
  float* memory;            // An LSTM's cell state, which is updated in place.
  Index rows, units;
};

struct CellKernels {
  void (*step[int(Cell::kCount)])(const CellArgs&);
};

}  // namespace armops
