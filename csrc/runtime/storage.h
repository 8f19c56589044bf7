// Which of a program's float32 values a stretch stores in 16 bits. That depends on the CPU, so no file holds it.
#pragma once

#include "runtime/graph.h"

namespace armops {

// Those that lose nothing by it: either layers made them in 16 bits, or only layers that round them read them.
// `graph` was built without placements or output types.
OutputTypes choose_storage(const Setting& setting, const Graph& graph);

}  // namespace armops
