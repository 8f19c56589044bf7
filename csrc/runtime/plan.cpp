#include "runtime/plan.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "core/scratch.h"
#include "runtime/placement.h"
#include "runtime/storage.h"

namespace armops {
namespace {

// Also completes the setting.
Graph placed_graph(Setting& setting, const Kernels& float32_kernels) {
  setting.float32_kernels = &float32_kernels;
  Graph draft = build_graph(setting, nullptr);
  setting.output_types = choose_storage(setting, draft);
  if (!setting.output_types.empty()) draft = build_graph(setting, nullptr);
  const Placements placements = choose_placements(setting, draft);
  return build_graph(setting, &placements);
}

std::vector<Lifetime> lifetimes_of(const Schedule& schedule) {
  std::vector<Lifetime> lifetimes(schedule.buffer_bytes.size());
  for (Index time = 0; time < Index(schedule.tasks.size()); ++time) {
    const auto touch = [&](Index buffer) {
      Lifetime& lifetime = lifetimes[buffer];
      lifetime = {schedule.buffer_bytes[buffer], {length(lifetime.times) ? lifetime.times.begin : time, time + 1}};
    };
    const Task& task = schedule.tasks[time];
    for (Index i = task.operands.begin; i < task.operands.end; ++i) touch(schedule.operands[i].buffer);
    touch(task.output.buffer);
  }
  return lifetimes;
}

}  // namespace

Plan::Plan(Setting setting, const FindPrecomputed& find_precomputed)
    : float32_kernels_(without_half(setting.context.kernels)),
      graph_(placed_graph(setting, float32_kernels_)),
      schedule_(make_schedule(setting, graph_)),
      range_checks_(setting, schedule_) {
  const Program& program = setting.program;
  std::vector<Lifetime> lifetimes = lifetimes_of(schedule_);
  for (const Index output : program.outputs) {
    const Index buffer = graph_.values[output].place.buffer;
    if (buffer < program.first_node() || std::count(returned_.begin(), returned_.end(), buffer)) continue;
    returned_.push_back(buffer);
    lifetimes[buffer] = {};
  }
  for (Index buffer = program.first_node(); buffer < program.values(); ++buffer) {
    if (length(lifetimes[buffer].times)) in_arena_.push_back(buffer);
  }
  arena_ = lay_out_arena(lifetimes);

  for (const Task& task : schedule_.tasks) {
    std::byte*& precomputed = precomputed_.emplace_back();
    max_operands_ = greater(max_operands_, length(task.operands));
    if (!task.op) continue;
    threads_ = greater(threads_, task.op->needs.threads);
    scratch_bytes_ = greater(scratch_bytes_, task.op->needs.scratch_bytes());
    if (!task.op->needs.precomputed_bytes) continue;
    precomputed = find_precomputed(task, [&](std::byte* address) {
      std::vector<std::byte*> constants;
      for (const Tensor& tensor : setting.tensors(task.step->operands)) constants.push_back(tensor.data);
      task.op->precompute({constants.data(), nullptr, address, nullptr}, Team::solo(nullptr));
    });
  }
}

void Plan::run_task(size_t number, std::byte* const* buffers, std::byte** slots, std::byte* scratch, Crew* crew,
                    Refusal& refusal, FloatFlags* flags) const {
  const FloatFlags::Watch watch(flags);
  const Task& task = schedule_.tasks[number];
  const auto at = [&](const Address& address) { return buffers[address.buffer] + address.bytes; };
  for (Index i = 0; i < length(task.operands); ++i) slots[i] = at(schedule_.operands[task.operands.begin + i]);
  if (task.op)
    return task.op->run({slots, at(task.output), precomputed_[number], scratch, &refusal},
                        task.op->needs.team(scratch, nullptr, crew, flags));
  std::memmove(at(task.output), slots[0], task.slid_bytes);
}

const Node* Plan::run(std::span<std::byte* const> given, std::span<std::byte* const> returned, Launch launch,
                      double* seconds) const {
  const Index buffer_count = Index(graph_.values.size());
  Offsets offsets;
  offsets.take((buffer_count + max_operands_) * Index{sizeof(void*)});
  const Index findings = offsets.take(range_checks_.scratch_bytes()), arena = offsets.take(arena_.bytes);
  std::byte* memory = reserve_outer_scratch(offsets.total());
  std::byte* scratch = reserve_scratch(scratch_bytes_);
  std::byte** buffers = buffer_at<std::byte*>(memory, 0);
  std::copy(given.begin(), given.end(), buffers);
  for (size_t i = 0; i < returned.size(); ++i) buffers[returned_[i]] = returned[i];
  for (const Index buffer : in_arena_) buffers[buffer] = memory + arena + arena_.offsets[buffer];

  Refusal refusal;
  const Node* out_of_range = nullptr;
  range_checks_.start(memory + findings);
  const auto run_tasks = [&](Crew* crew) {
    using Clock = std::chrono::steady_clock;
    for (size_t i = 0; i < schedule_.tasks.size() && !out_of_range; ++i) {
      const Clock::time_point start = seconds ? Clock::now() : Clock::time_point();
      std::byte** slots = buffers + buffer_count;
      if (range_checks_.covers(i)) {
        const Task& task = schedule_.tasks[i];
        FloatFlags flags;
        run_task(i, buffers, slots, scratch, crew, refusal, &flags);
        const std::byte* output = buffers[task.output.buffer] + task.output.bytes;
        if (!range_checks_.passes(i, slots, output, flags, memory + findings)) out_of_range = task.step->node;
      } else {
        run_task(i, buffers, slots, scratch, crew, refusal, nullptr);
      }
      if (seconds) seconds[i] = std::chrono::duration<double>(Clock::now() - start).count();
    }
  };
  threads_ == 1 ? run_tasks(nullptr) : Crew::gather(threads_, launch, [&](Crew& crew) { run_tasks(&crew); });
  refusal.raise_if_reported();
  return out_of_range;
}

}  // namespace armops
