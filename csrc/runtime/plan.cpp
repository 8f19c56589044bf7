#include "runtime/plan.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "core/scratch.h"
#include "runtime/placement.h"
#include "runtime/storage.h"

namespace armops {
namespace {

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

std::byte* precomputed_for(const Task& task, const Setting& setting, const Plan::FindPrecomputed& find_precomputed) {
  if (!task.op || !task.op->needs.precomputed_bytes) return nullptr;
  return find_precomputed(task, [&](std::byte* address) {
    std::vector<std::byte*> constants;
    for (const Tensor& tensor : setting.tensors(task.step->operands)) constants.push_back(tensor.data);
    task.op->precompute({constants.data(), nullptr, address, nullptr}, Team::solo(nullptr));
  });
}

}  // namespace

Plan::Whole::Whole(Setting& setting, const FindPrecomputed& find_precomputed)
    : float32_kernels(without_half(setting.context.kernels)) {
  setting.float32_kernels = &float32_kernels;
  graph = build_graph(setting, nullptr);
  setting.output_types = output_types = choose_storage(setting, graph);
  if (!output_types.empty()) graph = build_graph(setting, nullptr);
  const Placements placements = choose_placements(setting, graph);
  graph = build_graph(setting, &placements);
  schedule = make_schedule(setting, graph);
  reviser.emplace(setting, graph, placements, schedule);

  const Program& program = setting.program;
  lifetimes = lifetimes_of(schedule);
  for (const Index output : program.outputs) {
    const Index buffer = graph.values[output].place.buffer;
    if (buffer < program.first_node() || std::count(returned.begin(), returned.end(), buffer)) continue;
    returned.push_back(buffer);
    lifetimes[buffer] = {};
  }
  for (Index buffer = program.first_node(); buffer < program.values(); ++buffer) {
    if (length(lifetimes[buffer].times)) in_arena.push_back(buffer);
  }
  arena = lay_out_arena(lifetimes);

  for (const Task& task : schedule.tasks) {
    precomputed.push_back(precomputed_for(task, setting, find_precomputed));
    max_operands = greater(max_operands, length(task.operands));
    if (!task.op) continue;
    threads = greater(threads, task.op->needs.threads);
    scratch_bytes = greater(scratch_bytes, task.op->needs.scratch_bytes());
  }
}

Plan::Plan(std::shared_ptr<const Whole> whole, const Setting& setting, Revision revision,
           const FindPrecomputed& find_precomputed)
    : whole_(std::move(whole)),
      revision_(std::move(revision)),
      schedule_{whole_->schedule.tasks, whole_->schedule.operands, {}, {}},
      arena_(whole_->arena),
      precomputed_(whole_->precomputed),
      threads_(whole_->threads),
      scratch_bytes_(whole_->scratch_bytes) {
  std::vector<Index> grown;
  std::vector<Lifetime> lifetimes;
  for (const auto& [number, built] : revision_) {
    Index place = whole_->reviser->first_task(number);
    for (const Step& step : built.steps) {
      Task& task = schedule_.tasks[place];
      task = {&step, step.op.get(), task.operands, address_of(step.output)};
      std::ranges::transform(step.operands, schedule_.operands.begin() + task.operands.begin, address_of);
      precomputed_[place++] = precomputed_for(task, setting, find_precomputed);
      threads_ = greater(threads_, task.op->needs.threads);
      scratch_bytes_ = greater(scratch_bytes_, task.op->needs.scratch_bytes());
    }
    const Index buffer = setting.program.first_node() + number;
    if (const Lifetime& before = whole_->lifetimes[buffer]; length(before.times) && built.buffer_bytes > before.bytes) {
      grown.push_back(buffer);
      lifetimes.push_back({built.buffer_bytes, before.times});
    }
  }
  // Buffers that have outgrown their places follow the others.
  const ArenaLayout annex = lay_out_arena(lifetimes);
  for (size_t i = 0; i < grown.size(); ++i) arena_.offsets[grown[i]] = arena_.bytes + annex.offsets[i];
  arena_.bytes += annex.bytes;
  range_checks_.emplace(setting, schedule_);
}

std::shared_ptr<const Plan> Plan::make(Setting setting, const FindPrecomputed& find_precomputed) {
  auto whole = std::make_shared<const Whole>(setting, find_precomputed);
  return std::shared_ptr<const Plan>(new Plan(std::move(whole), setting, {}, find_precomputed));
}

std::shared_ptr<const Plan> Plan::revised(Setting setting, const FindPrecomputed& find_precomputed) const {
  setting.float32_kernels = &whole_->float32_kernels;
  setting.output_types = whole_->output_types;
  std::optional<Revision> revision;
  try {
    revision = whole_->reviser->revise(setting);
  } catch (const std::exception&) {
    return nullptr;  // Perhaps only an old placement did not suit. A whole plan refuses what is really wrong.
  }
  if (!revision) return nullptr;
  return std::shared_ptr<const Plan>(new Plan(whole_, setting, std::move(*revision), find_precomputed));
}

const Built* Plan::find_revised(Index value) const {
  const Graph& graph = whole_->graph;
  const auto found = revision_.find(value - Index(graph.values.size() - graph.stored.size()));
  return found == revision_.end() ? nullptr : &found->second;
}

const Value& Plan::value(Index index) const {
  const Built* revised = find_revised(index);
  return revised ? revised->value : whole_->graph.values[index];
}

Index Plan::buffer_bytes(Index buffer) const {
  const Built* revised = find_revised(buffer);
  return revised ? revised->buffer_bytes : whole_->graph.buffer_bytes[buffer];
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
  const Index buffer_count = Index(whole_->graph.values.size());
  Offsets offsets;
  offsets.take((buffer_count + whole_->max_operands) * Index{sizeof(void*)});
  const Index findings = offsets.take(range_checks_->scratch_bytes()), arena = offsets.take(arena_.bytes);
  std::byte* memory = reserve_outer_scratch(offsets.total());
  std::byte* scratch = reserve_scratch(scratch_bytes_);
  std::byte** buffers = buffer_at<std::byte*>(memory, 0);
  std::copy(given.begin(), given.end(), buffers);
  for (size_t i = 0; i < returned.size(); ++i) buffers[whole_->returned[i]] = returned[i];
  for (const Index buffer : whole_->in_arena) buffers[buffer] = memory + arena + arena_.offsets[buffer];

  Refusal refusal;
  const Node* out_of_range = nullptr;
  range_checks_->start(memory + findings);
  const auto run_tasks = [&](Crew* crew) {
    using Clock = std::chrono::steady_clock;
    for (size_t i = 0; i < schedule_.tasks.size() && !out_of_range; ++i) {
      const Clock::time_point start = seconds ? Clock::now() : Clock::time_point();
      std::byte** slots = buffers + buffer_count;
      if (range_checks_->covers(i)) {
        const Task& task = schedule_.tasks[i];
        FloatFlags flags;
        run_task(i, buffers, slots, scratch, crew, refusal, &flags);
        const std::byte* output = buffers[task.output.buffer] + task.output.bytes;
        if (!range_checks_->passes(i, slots, output, flags, memory + findings)) out_of_range = task.step->node;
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
