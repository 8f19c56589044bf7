#include "runtime/revision.h"

#include <algorithm>

namespace armops {
namespace {

// More layers than this mean that the work itself has another size, for which bands and placements are worth choosing.
constexpr Index kMaxRevisedLayers = 4;

bool are_same(const Value& a, const Value& b) {
  return a.type == b.type && std::ranges::equal(a.sizes, b.sizes) && a.lies_at(b.place);
}

bool are_same(const Storage& a, const Storage& b) {
  return a.reads == b.reads && a.rounds == b.rounds && a.writes == b.writes && a.writes_rounded == b.writes_rounded &&
         a.moves == b.moves && a.only == b.only;
}

Index buffer_of(const Value& value) { return value.place.buffer; }

void note_sizes(const std::vector<Argument>& arguments, Index number, std::vector<std::vector<Index>>& readers) {
  for (const Argument& argument : arguments) {
    if (argument.kind == Argument::kSize) readers[argument.integer].push_back(number);
    note_sizes(argument.items, number, readers);
  }
}

Value given_value(const Setting& setting, Index index) {
  const Tensor& tensor = setting.given[index];
  return {tensor.type, tensor.sizes, {index, 0, tensor.strides}};
}

}  // namespace

Reviser::Reviser(const Setting& setting, const Graph& graph, const Placements& placements, const Schedule& schedule)
    : graph_(graph),
      schedule_(schedule),
      sizes_(setting.sizes.begin(), setting.sizes.end()),
      nodes_(setting.program.nodes.size()),
      value_readers_(setting.program.values()),
      size_readers_(setting.sizes.size()) {
  const Program& program = setting.program;
  for (Index number = 0; number < Index(nodes_.size()); ++number) {
    for (const Index value : values_read(program.nodes[number])) {
      value_readers_[value].push_back(number);
      nodes_[number].reads_constants |= setting.is_constant(value);
    }
    note_sizes(program.nodes[number].arguments, number, size_readers_);
    const std::optional<Place>& placement = placements[number];
    if (!placement || placement->buffer == program.first_node() + number) continue;
    for (const Index sharer : {number, placement->buffer - program.first_node()}) {
      if (placements[sharer]) nodes_[sharer].placement = std::make_unique<Place>(*placements[sharer]);
    }
  }
  for (Index i = 0; i < Index(schedule.tasks.size()); ++i) {
    const Task& task = schedule.tasks[i];
    About& about = nodes_[task.step->number];
    about.tasks = {length(about.tasks) ? about.tasks.begin : i, i + 1};
    about.is_banded |= task.op != task.step->op.get();
  }
}

std::optional<Revision> Reviser::revise(const Setting& setting) const {
  const Program& program = setting.program;
  if (setting.sizes.size() != sizes_.size()) return {};
  std::set<Index> outdated;
  for (Index input = 0; input < program.inputs; ++input) {
    const Value now = given_value(setting, input);
    if (now.type != graph_.values[input].type) return {};
    if (!are_same(now, graph_.values[input]))
      outdated.insert(value_readers_[input].begin(), value_readers_[input].end());
  }
  for (size_t i = 0; i < sizes_.size(); ++i) {
    if (setting.sizes[i] != sizes_[i]) outdated.insert(size_readers_[i].begin(), size_readers_[i].end());
  }

  Revision revision;
  Index layers = 0;
  // A node's readers come after it, so the loop reaches those that it adds.
  for (const Index number : outdated) {
    const About& about = nodes_[number];
    layers += about.reads_constants;
    if (about.is_banded || layers > kMaxRevisedLayers) return {};
    std::vector<Value> operands;
    for (const Index value : values_read(program.nodes[number])) {
      const auto revised = revision.find(value - program.first_node());
      operands.push_back(value < program.inputs      ? given_value(setting, value)
                         : revised != revision.end() ? revised->second.value
                                                     : graph_.values[value]);
    }
    const Built& built = revision[number] = build_node(setting, number, std::move(operands), about.placement.get());
    if (!fits_schedule(number, built)) return {};
    const Index own = program.first_node() + number;
    if (are_same(built.value, graph_.values[own])) continue;
    const Index bytes = greater(built.buffer_bytes, graph_.buffer_bytes[own]);
    if (about.placement || bytes > setting.context.kernels.caches.l2 / 2) return {};  // That may call for bands.
    outdated.insert(value_readers_[own].begin(), value_readers_[own].end());
  }
  return revision;
}

// Whether every buffer is still in use for just as long, and has the same type.
bool Reviser::fits_schedule(Index number, const Built& built) const {
  const Value& before = graph_.values[graph_.values.size() - nodes_.size() + number];
  const std::optional<Stored>& stored = graph_.stored[number];
  const Range tasks = nodes_[number].tasks;
  if (built.value.type != before.type || buffer_of(built.value) != buffer_of(before) ||
      Index(built.steps.size()) != length(tasks) || bool(built.stored) != bool(stored) ||
      (stored && !are_same(stored->storage, built.stored->storage)))
    return false;
  for (Index i = 0; i < length(tasks); ++i) {
    const Step &old = *schedule_.tasks[tasks.begin + i].step, &step = built.steps[i];
    if (buffer_of(old.output) != buffer_of(step.output) ||
        !std::ranges::equal(old.operands, step.operands, {}, buffer_of, buffer_of))
      return false;
  }
  return true;
}

}  // namespace armops
