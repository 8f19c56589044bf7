#include "runtime/storage.h"

#include <algorithm>

namespace armops {
namespace {

// Values that views and moves join, and that therefore have one type.
class Families {
 public:
  struct Family {
    bool can_narrow = true, is_made_rounded = true, is_read_rounded = true;

    bool narrows() const { return can_narrow && (is_made_rounded || is_read_rounded); }
  };

  explicit Families(Index values) : parents_(values), families_(values) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  // Before any family is asked for.
  void join(Index a, Index b) { parents_[root(a)] = root(b); }
  Family& of(Index value) { return families_[root(value)]; }

 private:
  Index root(Index value) {
    while (parents_[value] != value) value = parents_[value] = parents_[parents_[value]];
    return value;
  }

  std::vector<Index> parents_;
  std::vector<Family> families_;
};

// That of the first product in 16 bits, if there is one.
std::optional<DType> narrow_type(const Graph& graph) {
  for (const std::optional<Stored>& stored : graph.stored) {
    if (stored && stored->storage.rounds && stored->value.type == DType::kFloat32) return stored->storage.only;
  }
  return {};
}

}  // namespace

OutputTypes choose_storage(const Setting& setting, const Graph& graph) {
  const std::optional<DType> narrow = narrow_type(graph);
  if (!narrow) return {};
  const Program& program = setting.program;
  const Index first = program.first_node(), nodes = Index(program.nodes.size());
  const auto storage_of = [&](Index node) {
    if (program.nodes[node].view) return Storage{.moves = true};
    if (setting.float32_nodes.contains(&program.nodes[node])) return Storage{};
    const Storage& own = graph.stored[node]->storage;
    const bool is_float32 = graph.values[first + node].type == DType::kFloat32;
    return is_float32 && own.only.value_or(*narrow) == *narrow ? own : Storage{};
  };
  // A view's other operand gives only sizes.
  const auto operands_of = [&](Index node) {
    std::vector<Index> values = values_read(program.nodes[node]);
    if (program.nodes[node].view) values.resize(1);
    return values;
  };

  Families families(program.values());
  for (Index node = 0; node < nodes; ++node) {
    if (!storage_of(node).moves) continue;
    for (const Index operand : operands_of(node)) families.join(operand, first + node);
  }
  for (Index given = 0; given < first; ++given) families.of(given).can_narrow = false;
  for (const Index output : program.outputs) families.of(output).can_narrow = false;
  for (Index node = 0; node < nodes; ++node) {
    const Storage storage = storage_of(node);
    if (storage.moves) continue;
    families.of(first + node).can_narrow &= storage.writes;
    families.of(first + node).is_made_rounded &= storage.writes_rounded;
    Slot slot = 0;
    for (const Index operand : operands_of(node)) {
      const uint64_t bit = bit_of(slot++);
      families.of(operand).can_narrow &= bool(storage.reads & bit);
      families.of(operand).is_read_rounded &= bool(storage.rounds & bit);
    }
  }

  OutputTypes types;
  const auto narrows = [&](Index value) { return families.of(value).narrows(); };
  for (Index node = 0; node < nodes; ++node) {
    const std::vector<Index> operands = operands_of(node);
    if (narrows(first + node) || std::any_of(operands.begin(), operands.end(), narrows))
      types[&program.nodes[node]] = narrows(first + node) ? *narrow : DType::kFloat32;
  }
  return types;
}

}  // namespace armops
