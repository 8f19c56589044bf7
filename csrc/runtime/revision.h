// What changes in a plan when a few of its sizes do, as the length of a decoder's cache does with each token.
#pragma once

#include "runtime/schedule.h"

namespace armops {

// The nodes that were built again, by their numbers. Each has as many steps as before, on the same buffers.
using Revision = std::map<Index, Built>;

// Finds revisions of one graph, in a time that follows what changes and not the graph's size. It points into both.
class Reviser {
 public:
  Reviser(const Setting& setting, const Graph& graph, const Placements& placements, const Schedule& schedule);

  // Nothing if the change reaches so far that it needs a plan of its own.
  std::optional<Revision> revise(const Setting& setting) const;

  // That of the node's first step. The others follow it.
  Index first_task(Index number) const { return nodes_[number].tasks.begin; }

 private:
  struct About {
    Range tasks = {};
    bool is_banded = false, reads_constants = false;
    // If it shares its buffer with other nodes, as the pieces of a concatenation do.
    std::unique_ptr<Place> placement;
  };

  bool fits_schedule(Index number, const Built& built) const;

  const Graph& graph_;
  const Schedule& schedule_;
  std::vector<Index> sizes_;
  std::vector<About> nodes_;
  std::vector<std::vector<Index>> value_readers_, size_readers_;
};

}  // namespace armops
