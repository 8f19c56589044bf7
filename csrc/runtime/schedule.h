// The order in which a graph's work is done: each step whole, or a run of steps in bands.
#pragma once

#include "runtime/graph.h"

namespace armops {

struct Address {
  Index buffer, bytes;
};

// Runs an op. Without one, it slides the rows that a window keeps: that many bytes from its operand to its output.
struct Task {
  const Step* step;
  const Op* op;
  Range operands;  // Among the schedule's.
  Address output;
  Index slid_bytes = 0;
  const std::vector<Value>* band = nullptr;  // Has the sizes of its operands, if they are not the step's.
};

// An op for all of a step's bands that have one shape, and the operands of the first.
struct Band {
  std::unique_ptr<Op> op;
  std::vector<Value> operands;
};

struct Schedule {
  std::vector<Task> tasks;
  std::vector<Address> operands;
  std::vector<std::unique_ptr<Band>> bands;
  std::vector<Index> buffer_bytes;  // One that only passes between the steps of a run holds just a window.

  void add(const Step& step, const Op* op, std::span<const Address> read, Address output, Index slid_bytes = 0) {
    const Index first = Index(operands.size());
    operands.insert(operands.end(), read.begin(), read.end());
    tasks.push_back({&step, op, {first, Index(operands.size())}, output, slid_bytes});
  }
};

inline Address address_of(const Value& value) {
  return {value.place.buffer, value.place.offset * stored_size_of(value.type)};
}

// It points into the graph.
Schedule make_schedule(const Setting& setting, const Graph& graph);

}  // namespace armops
