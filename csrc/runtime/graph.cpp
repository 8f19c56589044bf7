#include "runtime/graph.h"

#include <algorithm>

#include "ops/copy/copy.h"
#include "runtime/views.h"
#include "runtime/writes.h"

namespace armops {
namespace {

const Operator kCopy{"copy(Tensor input) -> Tensor", make_copy};
const Node kCopyNode{&kCopy, nullptr, {{Argument::kValue}}};

class Builder {
 public:
  Builder(const Setting& setting, Index number, const Place* placement, bool makes_steps)
      : setting_(setting), number_(number), placement_(placement), makes_steps_(makes_steps) {}

  Built build(std::vector<Value> operands) && {
    const Node& node = setting_.program.nodes[number_];
    built_.value = node.view ? add_view(node, std::move(operands)) : add_op(node, std::move(operands));
    return std::move(built_);
  }

 private:
  Index own_buffer() const { return setting_.program.first_node() + number_; }

  // At its placement if it has those strides, and otherwise in its own buffer.
  Value store(DType type, const Dims& sizes, const Dims& strides) {
    Value value{type, sizes, {own_buffer(), 0, strides}};
    if (placement_ && has_strides(sizes, strides, placement_->strides)) value.place = *placement_;
    if (value.place.buffer == own_buffer()) built_.buffer_bytes = value.bytes();
    built_.stored = {value, {}};
    return value;
  }

  Value store(const Op& op) {
    const Value value = store(op.type, op.sizes, op.strides);
    built_.stored->storage = op.storage();
    return value;
  }

  Value store_in_input(const Op& op, const Value& target) {
    require(target.place.buffer < setting_.program.inputs, "a step writes to a value; it must be one of the inputs");
    built_.stored = {{op.type, op.sizes, target.place}, {}};
    return built_.stored->value;
  }

  // Copies each operand that was not written straight into its piece.
  void move(const Node& node, std::vector<Value> operands, const Value& output) {
    if (makes_steps_) {
      const std::vector<Place> pieces = pieces_at(setting_, node, operands, output.place);
      for (size_t i = 0; i < pieces.size(); ++i) {
        const Value& from = operands[i];
        if (element_count(from.sizes) == 0 || from.lies_at(pieces[i])) continue;
        std::unique_ptr<Op> copy = setting_.make_op(kCopyNode, {&from, 1}, pieces[i].strides);
        built_.steps.push_back({number_, &kCopyNode, {from}, {from.type, from.sizes, pieces[i]}, std::move(copy)});
      }
    }
    built_.stored->moved = std::move(operands);
  }

  Value add_view(const Node& node, std::vector<Value> operands) {
    const auto call = [&](auto function) {
      const std::vector<Tensor> tensors = setting_.tensors(operands);
      NodeArguments arguments(node, tensors, setting_.sizes);
      const Tensor input = arguments.tensor();
      return function(input, arguments);
    };
    std::optional<Viewed> viewed = call(node.view->apply);
    if (!viewed || placement_ || node.view->always_copies) {
      const Value source = operands[0];
      operands[0] = store(source.type, source.sizes, placement_ ? placement_->strides : call(node.view->copy_strides));
      move(node, {source}, operands[0]);
      viewed = call(node.view->apply);
      require(bool(viewed), "a view could not be taken of its own copy");
    }
    const Value& input = operands[0];
    return {input.type, viewed->sizes, {input.place.buffer, input.place.offset + viewed->offset, viewed->strides}};
  }

  Value add_op(const Node& node, std::vector<Value> operands) {
    std::unique_ptr<Op> op = setting_.make_op(node, operands, placement_ ? Integers(placement_->strides) : Integers());
    if (op->pieces().empty()) {
      const Value output = is_write(node) ? store_in_input(*op, operands[0]) : store(*op);
      if (makes_steps_ && !op->is_empty())
        built_.steps.push_back({number_, &node, std::move(operands), output, std::move(op)});
      return output;
    }
    if (makes_steps_ && !placement_ && are_side_by_side(node, operands))
      return {op->type, op->sizes, operands[0].place};
    const Value output = store(*op);
    // No step makes such operands in their pieces, and one pass over the output is faster than one for each.
    const auto is_given = [&](const Value& value) { return value.place.buffer < setting_.program.first_node(); };
    if (makes_steps_ && output.place.buffer == own_buffer() && !op->is_empty() &&
        std::ranges::all_of(operands, is_given)) {
      built_.stored->moved = operands;
      built_.steps.push_back({number_, &node, std::move(operands), output, std::move(op)});
      return output;
    }
    move(node, std::move(operands), output);
    return output;
  }

  // As DenseNet's features are, once they lie in the last concatenation that takes them all.
  bool are_side_by_side(const Node& node, const std::vector<Value>& operands) const {
    const std::vector<Place> pieces = pieces_at(setting_, node, operands, operands[0].place);
    for (size_t i = 0; i < pieces.size(); ++i) {
      if (element_count(operands[i].sizes) == 0 || !operands[i].lies_at(pieces[i])) return false;
    }
    return true;
  }

  const Setting& setting_;
  const Index number_;
  const Place* const placement_;
  const bool makes_steps_;
  Built built_;
};

}  // namespace

std::vector<Tensor> Setting::tensors(std::span<const Value> values) const {
  std::vector<Tensor> result;
  result.reserve(values.size());
  for (const Value& value : values) {
    const Place& place = value.place;
    std::byte* data =
        is_constant(place.buffer) ? given[place.buffer].data + place.offset * stored_size_of(value.type) : nullptr;
    result.push_back({true, data, value.type, value.sizes, place.strides});
  }
  return result;
}

std::unique_ptr<Op> Setting::make_op(const Node& node, std::span<const Value> operands, Integers wanted_strides,
                                     const std::optional<Locality>& band) const {
  const std::vector<Tensor> described = tensors(operands);
  NodeArguments arguments(node, described, sizes);
  Context own{.kernels = float32_nodes.contains(&node) ? *float32_kernels : context.kernels,
              .threads = context.threads,
              .thread_costs = context.thread_costs,
              .is_kept = context.is_kept,
              .wanted_strides = wanted_strides,
              .band = band};
  if (const auto found = output_types.find(&node); found != output_types.end()) own.output_type = found->second;
  return node.op->make(arguments, own);
}

std::vector<Place> pieces_at(const Setting& setting, const Node& node, std::span<const Value> operands,
                             const Place& place) {
  if (node.view) return {place};
  std::vector<Place> places;
  for (const Piece& piece : setting.make_op(node, operands, place.strides)->pieces()) {
    places.push_back({place.buffer, place.offset + piece.offset, piece.strides});
  }
  return places;
}

Built build_node(const Setting& setting, Index number, std::vector<Value> operands, const Place* placement) {
  return Builder(setting, number, placement, true).build(std::move(operands));
}

Graph build_graph(const Setting& setting, const Placements* placements) {
  const Program& program = setting.program;
  Graph graph;
  graph.values.reserve(program.values());
  graph.stored.reserve(program.nodes.size());
  graph.buffer_bytes.resize(program.first_node());
  for (const Tensor& tensor : setting.given)
    graph.values.push_back({tensor.type, tensor.sizes, {Index(graph.values.size()), 0, tensor.strides}});
  for (Index number = 0; number < Index(program.nodes.size()); ++number) {
    std::vector<Value> operands;
    for (const Index value : values_read(program.nodes[number])) operands.push_back(graph.values[value]);
    const Place* placement = placements && (*placements)[number] ? &*(*placements)[number] : nullptr;
    Built built = Builder(setting, number, placement, placements).build(std::move(operands));
    graph.values.push_back(built.value);
    graph.stored.push_back(std::move(built.stored));
    graph.buffer_bytes.push_back(built.buffer_bytes);
    std::move(built.steps.begin(), built.steps.end(), std::back_inserter(graph.steps));
  }
  return graph;
}

}  // namespace armops
