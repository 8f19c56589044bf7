#include "core/team.h"

#include <memory>
#include <utility>

namespace armops {
namespace {

constexpr Index kMaxQueues = 64;

// Only those in use are constructed, since each costs a line of cache.
union alignas(kSharedLine) Queue {
  Queue() {}
  std::atomic<Index> claimed;
};

thread_local Index workers_of_run = 1;

}  // namespace

Index Team::current_workers() { return workers_of_run; }

// Workers start on neighbouring ranges, so that a core meets the rows that it wrote in the layer before. One that
// finishes early takes what the others have not begun, so a thread that is late or slow holds up one task at most.
void Team::run_in_parallel(Index tasks, ErasedTask call, const void* task) const {
  const Index workers = lesser(size, tasks), queue_count = lesser(workers, kMaxQueues);
  Queue queues[kMaxQueues];
  for (Index queue = 0; queue < queue_count; ++queue) std::construct_at(&queues[queue].claimed, 0);
  auto work = [&](Index worker) {
    const FloatFlags::Watch watch(flags);
    const Index outer_workers = std::exchange(workers_of_run, workers);
    for (Index visited = 0; visited < queue_count; ++visited) {
      const Index queue = (worker + visited) % queue_count;
      const Range range = share(tasks, queue_count, queue);
      std::atomic<Index>& claimed = queues[queue].claimed;
      while (claimed.load(std::memory_order_relaxed) < length(range)) {
        const Index i = range.begin + claimed.fetch_add(1, std::memory_order_relaxed);
        if (i < range.end) call(task, i, scratch + worker * scratch_stride);
      }
    }
    workers_of_run = outer_workers;
  };
  const Work start = [](Index worker, void* context) { (*static_cast<decltype(work)*>(context))(worker); };
  crew ? crew->share(workers, start, &work) : launch(workers, start, &work);
}

Split split_work(Index rows, Index units, Index max_rows, Index threads, Overheads overheads) {
  const Index fewest_row_parts = ceil_div(rows, max_rows);
  Split best{rows, units, fewest_row_parts, 1};
  if (threads == 1) return best;
  double least_time = 0;
  for (Index unit_parts = 1; unit_parts <= lesser(units, threads); ++unit_parts) {
    const Index waves = ceil_div(fewest_row_parts * unit_parts, threads);
    const Index row_parts = lesser(rows, waves * threads / unit_parts);
    const double time = double(waves) * (double(ceil_div(rows, row_parts)) + overheads.rows) *
                        (double(ceil_div(units, unit_parts)) + overheads.units);
    if (unit_parts == 1 || time < least_time) {
      least_time = time;
      best = {rows, units, row_parts, unit_parts};
    }
  }
  return best;
}

}  // namespace armops
