// A program with sizes: where each value lies, and an op for each step that has work to do.
#pragma once

#include <map>
#include <set>

#include "runtime/program.h"

namespace armops {

// Where a tensor's elements are. A buffer has the number of the value that it was made for.
struct Place {
  Index buffer, offset;
  Dims strides;
};

struct Value {
  DType type;
  Dims sizes;
  Place place;

  Index bytes() const { return element_count(sizes) * stored_size_of(type); }
  bool lies_at(const Place& other) const {
    return place.buffer == other.buffer && place.offset == other.offset &&
           has_strides(sizes, place.strides, other.strides);
  }
};

// For each op that has a value which is stored in 16 bits.
using OutputTypes = std::map<const Node*, DType>;

// All that a plan depends on.
struct Setting {
  const Program& program;
  std::span<const Tensor> given;  // The inputs, without data, and then the constants.
  Integers sizes;
  Context context;
  std::set<const Node*> float32_nodes = {};  // Those whose numbers have left float16's range,
  const Kernels* float32_kernels = nullptr;  // and what they are made with.
  OutputTypes output_types = {};

  bool is_constant(Index buffer) const { return buffer >= program.inputs && buffer < program.first_node(); }
  std::vector<Tensor> tensors(std::span<const Value> values) const;
  std::unique_ptr<Op> make_op(const Node& node, std::span<const Value> operands, Integers wanted_strides,
                              const std::optional<Locality>& band = {}) const;
};

struct Step {
  Index number;      // Of the program's node that it serves.
  const Node* node;  // That node, or a copy.
  std::vector<Value> operands;
  Value output;
  std::unique_ptr<Op> op;
};

// What a node writes to memory.
struct Stored {
  Value value;
  std::vector<Value> moved;  // Its operands, if it only moves them.
  Storage storage = {};      // Of its op.
};

// For each node, where it should write.
using Placements = std::vector<std::optional<Place>>;

struct Graph {
  std::vector<Value> values;
  std::vector<std::optional<Stored>> stored;  // For each node.
  std::vector<Step> steps;
  std::vector<Index> buffer_bytes;  // Zero for one that is given or never used.
};

// Without placements, each node writes a buffer of its own, in the order that it likes best.
Graph build_graph(const Setting& setting, const Placements* placements);

// One node's part of a graph.
struct Built {
  Value value;
  std::optional<Stored> stored;
  std::vector<Step> steps;
  Index buffer_bytes = 0;
};

// `placement` may be null.
Built build_node(const Setting& setting, Index number, std::vector<Value> operands, const Place* placement);

// Where the operands of a node that only moves them go, if its output is at `place`.
std::vector<Place> pieces_at(const Setting& setting, const Node& node, std::span<const Value> operands,
                             const Place& place);

}  // namespace armops
