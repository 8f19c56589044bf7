#include "runtime/stretch.h"

#include <pthread.h>

#include <algorithm>

namespace armops {
namespace {

// All that tells one plan from another. It starts with the threads.
void write_key(std::span<const Tensor> inputs, Integers sizes, Index threads, std::vector<Index>& key) {
  key.assign({threads});
  for (const Tensor& input : inputs) {
    key.insert(key.end(), {Index(input.type), input.rank()});
    key.insert(key.end(), input.sizes.begin(), input.sizes.end());
    key.insert(key.end(), input.strides.begin(), input.strides.end());
  }
  key.insert(key.end(), sizes.begin(), sizes.end());
}

// At loading, since a fork in the middle of a first use would leave that use unfinished in the child.
std::mutex mutex;
[[maybe_unused]] const int kForkHandlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

}  // namespace

std::mutex& runtime_mutex() { return mutex; }

Stretch::Stretch(Program program) : program_(std::move(program)), precomputed_(program_.nodes.size()) {
  program_.check();
}

std::shared_ptr<const Plan> Stretch::plan_for(std::span<const Tensor> given, Integers sizes, const Kernels& kernels,
                                              Index threads) {
  require(Index(given.size()) == program_.first_node(), "inputs has ", Index(given.size()) - program_.constants,
          " tensors; it must have ", program_.inputs);
  thread_local std::vector<Index> key;
  write_key(given.first(program_.inputs), sizes, threads, key);
  const auto is_this_call = [&](const KeptPlan& kept) { return kept.kernels == &kernels && kept.key == key; };
  std::shared_ptr<const Plan> last;
  std::set<const Node*> float32_nodes;
  {
    const std::lock_guard lock(mutex);
    if (const auto found = std::find_if(plans_.begin(), plans_.end(), is_this_call); found != plans_.end()) {
      std::rotate(plans_.begin(), found, found + 1);
      return plans_[0].plan;
    }
    float32_nodes = float32_nodes_;
    if (!plans_.empty() && plans_[0].kernels == &kernels && plans_[0].key[0] == threads) last = plans_[0].plan;
  }

  std::vector<Tensor> planned(given.begin(), given.end());
  for (Index i = 0; i < program_.inputs; ++i) planned[i].data = nullptr;
  const Setting setting{program_, planned, sizes, {kernels, threads, tuning::kCrewCosts, true}, float32_nodes};
  const auto find = [&](const Task& task, const auto& fill) { return find_precomputed(kernels, task, fill); };
  KeptPlan kept{&kernels, key, last ? last->revised(setting, find) : nullptr};
  if (!kept.plan) kept.plan = Plan::make(setting, find);
  const std::lock_guard lock(mutex);
  if (float32_nodes.size() != float32_nodes_.size()) return kept.plan;  // Another thread has outdated it.
  if (plans_.size() == kMaxPlans) plans_.pop_back();
  return plans_.insert(plans_.begin(), std::move(kept))->plan;
}

void Stretch::keep_in_float32(const Node& node) {
  std::vector<KeptPlan> outdated;  // They are freed outside the lock.
  const std::lock_guard lock(mutex);
  if (float32_nodes_.insert(&node).second) outdated.swap(plans_);
}

std::byte* Stretch::find_precomputed(const Kernels& kernels, const Task& task,
                                     const std::function<void(std::byte*)>& fill) {
  const Needs& needs = task.op->needs;
  const DType type = task.step->operands[0].type;
  std::vector<KeptPrecomputed>& kept = precomputed_[task.step->number];
  {
    const std::lock_guard lock(mutex);
    for (const KeptPrecomputed& each : kept) {
      if (each.kernels == &kernels && each.input_type == type && each.key == needs.precomputed_key &&
          each.bytes == needs.precomputed_bytes)
        return each.precomputed.data();
    }
  }
  // Threads that race here each keep their own, which only wastes a little memory.
  Precomputed precomputed(needs.precomputed_bytes);
  fill(precomputed.data());
  const std::lock_guard lock(mutex);
  kept.push_back({&kernels, type, needs.precomputed_key, needs.precomputed_bytes, std::move(precomputed)});
  return kept.back().precomputed.data();
}

}  // namespace armops
