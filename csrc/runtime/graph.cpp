#include "runtime/graph.h"

#include "ops/copy/copy.h"
#include "runtime/views.h"

namespace armops {
namespace {

const Operator kCopy{"copy(Tensor input) -> Tensor", make_copy};
const Node kCopyNode{&kCopy, nullptr, {{Argument::kValue}}};

class Builder {
 public:
  Builder(const Setting& setting, const Placements* placements) : setting_(setting), placements_(placements) {}

  Graph build() && {
    const Program& program = setting_.program;
    graph_.values.reserve(program.values());
    graph_.stored.resize(program.nodes.size());
    graph_.buffer_bytes.resize(program.values());
    for (const Tensor& tensor : setting_.given)
      graph_.values.push_back({tensor.type, tensor.sizes, {own_buffer(), 0, tensor.strides}});
    for (const Node& node : program.nodes) {
      std::vector<Value> operands;
      for (const Index value : values_read(node)) operands.push_back(graph_.values[value]);
      graph_.values.push_back(node.view ? add_view(node, std::move(operands)) : add_op(node, std::move(operands)));
    }
    return std::move(graph_);
  }

 private:
  // Of the node that is being added.
  Index own_buffer() const { return Index(graph_.values.size()); }
  Index number() const { return own_buffer() - setting_.program.first_node(); }
  const Place* placement() const {
    return placements_ && (*placements_)[number()] ? &*(*placements_)[number()] : nullptr;
  }

  // At its placement if it has those strides, and otherwise in its own buffer.
  Value store(DType type, const Dims& sizes, const Dims& strides) {
    Value value{type, sizes, {own_buffer(), 0, strides}};
    if (const Place* place = placement(); place && has_strides(sizes, strides, place->strides)) value.place = *place;
    if (value.place.buffer == own_buffer()) graph_.buffer_bytes[own_buffer()] = value.bytes();
    graph_.stored[number()] = {value, {}};
    return value;
  }

  Value store(const Op& op) {
    const Value value = store(op.type, op.sizes, op.strides);
    graph_.stored[number()]->storage = op.storage();
    return value;
  }

  // Copies each operand that was not written straight into its piece.
  void move(const Node& node, std::vector<Value> operands, const Value& output) {
    if (placements_) {
      const std::vector<Place> pieces = pieces_at(setting_, node, operands, output.place);
      for (size_t i = 0; i < pieces.size(); ++i) {
        const Value& from = operands[i];
        if (element_count(from.sizes) == 0 || from.lies_at(pieces[i])) continue;
        std::unique_ptr<Op> copy = setting_.make_op(kCopyNode, {&from, 1}, pieces[i].strides);
        graph_.steps.push_back({number(), &kCopyNode, {from}, {from.type, from.sizes, pieces[i]}, std::move(copy)});
      }
    }
    graph_.stored[number()]->moved = std::move(operands);
  }

  Value add_view(const Node& node, std::vector<Value> operands) {
    const auto call = [&](auto function) {
      const std::vector<Tensor> tensors = setting_.tensors(operands);
      NodeArguments arguments(node, tensors, setting_.sizes);
      const Tensor input = arguments.tensor();
      return function(input, arguments);
    };
    std::optional<Viewed> viewed = call(node.view->apply);
    if (!viewed || placement() || node.view->always_copies) {
      const Value source = operands[0];
      operands[0] =
          store(source.type, source.sizes, placement() ? placement()->strides : call(node.view->copy_strides));
      move(node, {source}, operands[0]);
      viewed = call(node.view->apply);
      require(bool(viewed), "a view could not be taken of its own copy");
    }
    const Value& input = operands[0];
    return {input.type, viewed->sizes, {input.place.buffer, input.place.offset + viewed->offset, viewed->strides}};
  }

  Value add_op(const Node& node, std::vector<Value> operands) {
    std::unique_ptr<Op> op =
        setting_.make_op(node, operands, placement() ? Integers(placement()->strides) : Integers());
    if (op->pieces().empty()) {
      const Value output = store(*op);
      if (placements_ && !op->is_empty())
        graph_.steps.push_back({number(), &node, std::move(operands), output, std::move(op)});
      return output;
    }
    if (placements_ && !placement() && are_side_by_side(node, operands))
      return {op->type, op->sizes, operands[0].place};
    const Value output = store(*op);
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
  const Placements* placements_;
  Graph graph_;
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

Graph build_graph(const Setting& setting, const Placements* placements) { return Builder(setting, placements).build(); }

}  // namespace armops
