// A run of our steps between two of torch's, which is planned once for each input size. Any thread may call it.
#pragma once

#include <mutex>

#include "runtime/plan.h"

namespace armops {

// Guards all that threads share in the runtime, and is held only for look-ups. A forked child finds it unlocked.
std::mutex& runtime_mutex();

class Stretch {
 public:
  static constexpr size_t kMaxPlans = 32;

  explicit Stretch(Program program);

  const Program& program() const { return program_; }

  // `given` is the inputs and then the constants, whose values are the same on every call. It allocates nothing if the
  // plan is among the last kMaxPlans that were used. Otherwise it revises the last one, if it can.
  std::shared_ptr<const Plan> plan_for(std::span<const Tensor> given, Integers sizes, const Kernels& kernels,
                                       Index threads);

  // From now on, at every size, the node computes in float32 and its values are stored so.
  void keep_in_float32(const Node& node);

 private:
  struct KeptPlan {
    const Kernels* kernels;
    std::vector<Index> key;
    std::shared_ptr<const Plan> plan;
  };
  struct KeptPrecomputed {
    const Kernels* kernels;
    DType input_type;
    PrecomputedKey key;
    Index bytes;
    Precomputed precomputed;
  };

  std::byte* find_precomputed(const Kernels& kernels, const Task& task, const std::function<void(std::byte*)>& fill);

  const Program program_;
  std::set<const Node*> float32_nodes_;
  std::vector<KeptPlan> plans_;                            // The one that was used last comes first.
  std::vector<std::vector<KeptPrecomputed>> precomputed_;  // For each node. It has only a few keys.
};

}  // namespace armops
