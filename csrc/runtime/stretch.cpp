#include "runtime/stretch.h"

#include <pthread.h>

#include <algorithm>

namespace armops {
namespace {

// Calls visit(number) for all that tells one plan from another.
template <class Visit>
void visit_key(std::span<const Tensor> inputs, Integers sizes, Index threads, Visit visit) {
  visit(threads);
  for (const Tensor& input : inputs) {
    visit(Index(input.type));
    visit(input.rank());
    for (Index dim = 0; dim < input.rank(); ++dim) visit(input.sizes[dim]), visit(input.strides[dim]);
  }
  for (const Index size : sizes) visit(size);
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
  const std::span<const Tensor> inputs = given.first(program_.inputs);
  const auto is_this_call = [&](const KeptPlan& kept) {
    size_t position = 0;
    bool same = kept.kernels == &kernels;
    visit_key(inputs, sizes, threads,
              [&](Index number) { same = same && position < kept.key.size() && kept.key[position++] == number; });
    return same && position == kept.key.size();
  };
  std::set<const Node*> float32_nodes;
  {
    const std::lock_guard lock(mutex);
    if (const auto found = std::find_if(plans_.begin(), plans_.end(), is_this_call); found != plans_.end()) {
      std::rotate(plans_.begin(), found, found + 1);
      return plans_[0].plan;
    }
    float32_nodes = float32_nodes_;
  }

  std::vector<Tensor> planned(given.begin(), given.end());
  for (Index i = 0; i < program_.inputs; ++i) planned[i].data = nullptr;
  const Setting setting{program_, planned, sizes, {kernels, threads, tuning::kCrewCosts, true}, float32_nodes};
  KeptPlan kept{&kernels, {}, std::make_shared<Plan>(setting, [&](const Task& task, const auto& fill) {
                  return find_precomputed(kernels, task, fill);
                })};
  visit_key(inputs, sizes, threads, [&](Index number) { kept.key.push_back(number); });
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
