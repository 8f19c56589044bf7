// A stretch for one set of input sizes: its tasks, and all the memory that they use.
#pragma once

#include <functional>

#include "runtime/arena.h"
#include "runtime/range_checks.h"
#include "runtime/revision.h"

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

  static std::shared_ptr<const Plan> make(Setting setting, const FindPrecomputed& find_precomputed);

  // The plan for other sizes, if those change only a few steps, and otherwise null. It shares the rest with this one.
  std::shared_ptr<const Plan> revised(Setting setting, const FindPrecomputed& find_precomputed) const;

  // `index` must be a node's.
  const Value& value(Index index) const;
  Index buffer_bytes(Index buffer) const;
  const Schedule& schedule() const { return schedule_; }
  Index arena_bytes() const { return arena_.bytes; }
  Index scratch_bytes() const { return scratch_bytes_; }

  // An output's buffer is a given tensor's, or else one of these. The caller allocates them, so that it can keep them.
  const std::vector<Index>& returned_buffers() const { return whole_->returned; }

  // `given` and `returned` have the addresses of those tensors and buffers. `seconds` is null, or gets each task's
  // time. It allocates nothing, once the calling thread has run a plan that is as large.
  // Returns null, or else stops at a node whose numbers do not fit float16, and returns that. The caller must then tell
  // Stretch::keep_in_float32, and start again with a new plan.
  [[nodiscard]] const Node* run(std::span<std::byte* const> given, std::span<std::byte* const> returned, Launch launch,
                                double* seconds) const;

 private:
  // The first plan's graph, which all its revisions share.
  struct Whole {
    const Kernels float32_kernels;
    OutputTypes output_types;
    Graph graph;
    Schedule schedule;
    std::optional<Reviser> reviser;
    std::vector<Lifetime> lifetimes;  // Of the buffers in the arena.
    std::vector<Index> returned, in_arena;
    ArenaLayout arena;
    std::vector<std::byte*> precomputed;  // For each task.
    Index threads = 1, scratch_bytes = 0, max_operands = 0;

    // Also completes the setting.
    Whole(Setting& setting, const FindPrecomputed& find_precomputed);
  };

  Plan(std::shared_ptr<const Whole> whole, const Setting& setting, Revision revision,
       const FindPrecomputed& find_precomputed);
  const Built* find_revised(Index value) const;
  void run_task(size_t number, std::byte* const* buffers, std::byte** slots, std::byte* scratch, Crew* crew,
                Refusal& refusal, FloatFlags* flags) const;

  std::shared_ptr<const Whole> whole_;
  Revision revision_;
  Schedule schedule_;  // Its bands and buffers are the whole's.
  std::optional<RangeChecks> range_checks_;
  ArenaLayout arena_;
  std::vector<std::byte*> precomputed_;
  Index threads_, scratch_bytes_;
};

}  // namespace armops
