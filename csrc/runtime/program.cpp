#include "runtime/program.h"

#include "runtime/views.h"
#include "runtime/writes.h"

namespace armops {
namespace {

void collect_values(const std::vector<Argument>& arguments, std::vector<Index>& values) {
  for (const Argument& argument : arguments) {
    if (argument.kind == Argument::kValue) values.push_back(argument.integer);
    collect_values(argument.items, values);
  }
}

}  // namespace

Node Node::named(std::string_view name, std::vector<Argument> arguments) {
  const View* view = find_view(name);
  const Operator* write = find_write(name);
  return {view || write ? write : &find_operator(name), view, std::move(arguments)};
}

std::vector<Index> values_read(const Node& node) {
  std::vector<Index> values;
  collect_values(node.arguments, values);
  return values;
}

void Program::check() const {
  require(inputs >= 0 && constants >= 0, "a stretch has ", inputs, " inputs and ", constants,
          " constants; neither may be negative");
  const auto check_values = [](const std::vector<Index>& used, Index existing) {
    for (const Index value : used)
      require(value >= 0 && value < existing, "a stretch uses value ", value, "; it must be below ", existing);
  };
  for (size_t i = 0; i < nodes.size(); ++i) check_values(values_read(nodes[i]), first_node() + Index(i));
  check_values(outputs, values());
}

const Argument& NodeArguments::next() {
  require(position_ < node_.arguments.size(), "a step has ", position_, " arguments; it must have more");
  return node_.arguments[position_++];
}

void NodeArguments::expect(const Argument& argument, Argument::Kind kind, const char* what) const {
  require(argument.kind == kind, "argument ", position_, " of a step is of the wrong type; it must be ", what);
}

Tensor NodeArguments::tensor_of(const Argument& argument) {
  expect(argument, Argument::kValue, "a tensor");
  Tensor tensor = tensors_[slot_];
  tensor.slot = slot_++;
  return tensor;
}

Index NodeArguments::integer_of(const Argument& argument) const {
  if (argument.kind != Argument::kSize) {
    expect(argument, Argument::kInteger, "an integer");
    return argument.integer;
  }
  require(size_t(argument.integer) < sizes_.size(), "sizes has ", sizes_.size(), " values; it must have more than ",
          argument.integer);
  return sizes_[argument.integer];
}

double NodeArguments::real_of(const Argument& argument) const {
  return argument.kind == Argument::kReal ? argument.real : double(integer_of(argument));
}

Tensor NodeArguments::optional_tensor() {
  const Argument& argument = next();
  return argument.kind == Argument::kNone ? Tensor{} : tensor_of(argument);
}

std::vector<Tensor> NodeArguments::tensors() {
  const Argument& list = next();
  expect(list, Argument::kList, "a list");
  std::vector<Tensor> tensors;
  for (const Argument& item : list.items) tensors.push_back(tensor_of(item));
  return tensors;
}

// A single number counts as a list of one, as it does for torch.
Integers NodeArguments::integers() {
  const Argument& list = next();
  if (list.kind != Argument::kList) return integer_lists_.emplace_back(1, integer_of(list));
  std::vector<Index>& values = integer_lists_.emplace_back(list.items.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = integer_of(list.items[i]);
  return values;
}

Reals NodeArguments::reals() {
  const Argument& list = next();
  expect(list, Argument::kList, "a list");
  std::vector<double>& values = real_lists_.emplace_back();
  for (const Argument& item : list.items) values.push_back(real_of(item));
  return values;
}

}  // namespace armops
