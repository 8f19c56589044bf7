// A stretch before it has sizes: calls of operators and views on numbered values.
#pragma once

#include "ops/list.h"

namespace armops {

struct Argument {
  enum Kind { kNone, kInteger, kReal, kList, kValue, kSize };
  Kind kind = kNone;
  Index integer = 0;  // For kValue its number, and for kSize its place among the sizes that a call is given.
  double real = 0;
  std::vector<Argument> items = {};
};

struct View;

// It has an operator or a view.
struct Node {
  const Operator* op;
  const View* view;
  std::vector<Argument> arguments;

  static Node named(std::string_view name, std::vector<Argument> arguments);
};

// Values are numbered: the inputs, the constants, then each node's result.
struct Program {
  Index inputs = 0, constants = 0;
  std::vector<Node> nodes;
  std::vector<Index> outputs;

  Index first_node() const { return inputs + constants; }
  Index values() const { return first_node() + Index(nodes.size()); }
  // Refuses a value that is used before it exists.
  void check() const;
};

// The values that a node reads, in the order of their slots.
std::vector<Index> values_read(const Node& node);

// Hands out `tensors` in turn wherever the node has a value.
class NodeArguments final : public Arguments {
 public:
  NodeArguments(const Node& node, std::span<const Tensor> tensors, Integers sizes)
      : node_(node), tensors_(tensors), sizes_(sizes) {}

  Tensor tensor() override { return tensor_of(next()); }
  Tensor optional_tensor() override;
  std::vector<Tensor> tensors() override;
  Index integer() override { return integer_of(next()); }
  double real() override { return real_of(next()); }
  bool flag() override { return integer(); }
  Integers integers() override;
  Reals reals() override;

 private:
  const Argument& next();
  void expect(const Argument& argument, Argument::Kind kind, const char* what) const;
  Tensor tensor_of(const Argument& argument);
  Index integer_of(const Argument& argument) const;
  double real_of(const Argument& argument) const;

  const Node& node_;
  std::span<const Tensor> tensors_;
  Integers sizes_;
  size_t position_ = 0;
  Slot slot_ = 0;
  // Moving a vector leaves its elements where they are.
  std::vector<std::vector<Index>> integer_lists_;
  std::vector<std::vector<double>> real_lists_;
};

}  // namespace armops
