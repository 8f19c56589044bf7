// Stretches that run on the process's lane (runtime/lane.h), while the model's Python goes on.
#pragma once

#include "bindings/python.h"
#include "bindings/torch.h"
#include "runtime/plan.h"

namespace armops {

// All that one run needs until it is over.
struct DeferredRun {
  std::shared_ptr<const void> stretch;
  std::shared_ptr<const Plan> plan;
  std::vector<std::byte*> addresses;  // The given tensors', and then the returned buffers'.
  size_t given;
  std::vector<OwnedTensor> tensors;
};

void run_ahead(DeferredRun run);

// open_lane, wait_for_lane and close_lane.
void add_lane(PyObject* module);

}  // namespace armops
