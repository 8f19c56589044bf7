// A stretch for one set of input sizes: its tasks, and all the memory that they use.
#pragma once

#include <functional>

#include "runtime/arena.h"
#include "runtime/range_checks.h"

namespace armops {

// What Op::precompute writes.
struct Precomputed {
  struct alignas(kCacheLine) Line {
    std::byte bytes[kCacheLine];
  };
  std::unique_ptr<Line[]> lines;

  explicit Precomputed(Index bytes) : lines(new Line[ceil_div(bytes, kCacheLine)]) {}
  std::byte* data() const { return reinterpret_cast<std::byte*>(lines.get()); }
};

class Plan {
 public:
  // Gives precomputed data that outlasts the plan, and calls fill(its address) if it is new.
  using FindPrecomputed = std::function<std::byte*(const Task& task, const std::function<void(std::byte*)>& fill)>;

  Plan(Setting setting, const FindPrecomputed& find_precomputed);

  const Graph& graph() const { return graph_; }
  const Schedule& schedule() const { return schedule_; }
  Index arena_bytes() const { return arena_.bytes; }
  Index scratch_bytes() const { return scratch_bytes_; }

  // An output's buffer is a given tensor's, or else one of these. The caller allocates them, so that it can keep them.
  const std::vector<Index>& returned_buffers() const { return returned_; }

  // `given` and `returned` have the addresses of those tensors and buffers. `seconds` is null, or gets each task's
  // time. It allocates nothing, once the calling thread has run a plan that is as large.
  // Returns null, or else stops at a node whose numbers do not fit float16, and returns that. The caller must then tell
  // Stretch::keep_in_float32, and start again with a new plan.
  [[nodiscard]] const Node* run(std::span<std::byte* const> given, std::span<std::byte* const> returned, Launch launch,
                                double* seconds) const;

 private:
  void run_task(size_t number, std::byte* const* buffers, std::byte** slots, std::byte* scratch, Crew* crew,
                Refusal& refusal, FloatFlags* flags) const;

  const Kernels float32_kernels_;
  Graph graph_;
  Schedule schedule_;
  RangeChecks range_checks_;
  ArenaLayout arena_;
  std::vector<Index> returned_, in_arena_;
  std::vector<std::byte*> precomputed_;  // For each task.
  Index threads_ = 1, scratch_bytes_ = 0, max_operands_ = 0;
};

}  // namespace armops
