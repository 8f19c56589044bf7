#include "runtime/placement.h"

#include <algorithm>

#include "runtime/views.h"

namespace armops {
namespace {

struct Move {
  Value from;
  Place to;

  // Takes in the next move if it continues this one on both sides, as the halves of a split do.
  bool absorb(const Move& next) {
    for (Index dim = 0; dim < from.sizes.size(); ++dim) {
      Value expected{from.type, next.from.sizes, from.place};
      expected.place.offset += from.sizes[dim] * from.place.strides[dim];
      Dims rest = next.from.sizes;
      rest[dim] = from.sizes[dim];
      if (!next.from.lies_at(expected.place) || next.to.offset != to.offset + from.sizes[dim] * to.strides[dim] ||
          !std::equal(rest.begin(), rest.end(), from.sizes.begin())) {
        continue;
      }
      from.sizes[dim] += next.from.sizes[dim];
      return true;
    }
    return false;
  }
};

// The strides that `whole`, which is dense, needs for the view that is moved to lie at its destination.
std::optional<Dims> strides_behind(const Value& whole, const Move& move) {
  const Value& view = move.from;
  if (view.place.offset || element_count(view.sizes) != element_count(whole.sizes)) return {};
  // Runs of the whole's memory over which the destination is even, from the innermost.
  struct Run {
    Index begin, end, to_stride;
  };
  std::vector<Run> runs;
  const Dims order = memory_order(view.sizes, view.place.strides);
  for (Index i = order.size() - 1, covered = 1; i >= 0; covered *= view.sizes[order[i--]]) {
    const Index size = view.sizes[order[i]], to_stride = move.to.strides[order[i]];
    if (size == 1) continue;
    if (view.place.strides[order[i]] != covered) return {};
    if (!runs.empty() && to_stride == runs.back().to_stride * (covered / runs.back().begin)) {
      runs.back().end = covered * size;
    } else {
      runs.push_back({covered, covered * size, to_stride});
    }
  }
  Dims strides = whole.place.strides;
  for (Index dim = 0; dim < strides.size(); ++dim) {
    const Index stride = strides[dim], size = whole.sizes[dim];
    bool found = size == 1;
    for (const Run& run : runs) {
      if (stride % run.begin || run.end % (stride * size)) continue;
      strides[dim] = run.to_stride * (stride / run.begin);
      found = true;
      if (stride < run.end) break;
    }
    if (!found) return {};
  }
  return strides;
}

// Whether a copy that a view makes can still be viewed once it has these strides.
bool stays_viewable(const Setting& setting, const Graph& graph, const Node& node, const Dims& strides) {
  std::vector<Value> operands;
  for (const Index value : values_read(node)) operands.push_back(graph.values[value]);
  operands[0].place.strides = strides;
  const std::vector<Tensor> tensors = setting.tensors(operands);
  NodeArguments arguments(node, tensors, setting.sizes);
  const Tensor input = arguments.tensor();
  return bool(node.view->apply(input, arguments));
}

}  // namespace

Placements choose_placements(const Setting& setting, const Graph& graph) {
  const Program& program = setting.program;
  const Index first = program.first_node();
  Placements placements(program.nodes.size());
  const auto keep_own_buffer = [&](Index node) { placements[node] = graph.stored[node]->value.place; };
  // What the caller gets must be whole, and must not share memory with anything that it does not share with in torch.
  for (const Index output : program.outputs) {
    if (const Index buffer = graph.values[output].place.buffer; buffer >= first) keep_own_buffer(buffer - first);
  }

  // Backwards, so that a concatenation has its own place before it hands out pieces of it.
  for (Index number = Index(program.nodes.size()) - 1; number >= 0; --number) {
    const std::optional<Stored>& stored = graph.stored[number];
    if (!stored || stored->moved.empty()) continue;
    const Node& node = program.nodes[number];
    if (node.view && !placements[number]) keep_own_buffer(number);
    const std::vector<Place> pieces =
        pieces_at(setting, node, stored->moved, placements[number].value_or(stored->value.place));
    std::vector<Move> moves;
    for (size_t i = 0; i < pieces.size(); ++i) {
      const Move move{stored->moved[i], pieces[i]};
      if (element_count(move.from.sizes) && (moves.empty() || !moves.back().absorb(move))) moves.push_back(move);
    }
    for (const Move& move : moves) {
      const Index source = move.from.place.buffer - first;
      if (source < 0 || placements[source]) continue;
      const std::optional<Dims> strides = strides_behind(graph.stored[source]->value, move);
      if (!strides || (program.nodes[source].view && !stays_viewable(setting, graph, program.nodes[source], *strides)))
        continue;
      placements[source] = {move.to.buffer, move.to.offset, *strides};
      if (!placements[number]) keep_own_buffer(number);
    }
  }
  return placements;
}

}  // namespace armops
