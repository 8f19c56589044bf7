// Has values written straight into the concatenations and copies that would move them.
#pragma once

#include "runtime/graph.h"

namespace armops {

// `graph` was built without placements. An op may decline its place, which then costs the copy that it would have
// saved.
Placements choose_placements(const Setting& setting, const Graph& graph);

}  // namespace armops
