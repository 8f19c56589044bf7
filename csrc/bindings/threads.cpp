// torch's pool is the best to use, since its threads spin for a while after each of torch's own operators and would
// compete with any others. But it wakes all of its threads for every launch, and waits for each one, even if that had
// nothing to do. So where they lack CPUs, our own pool takes over.
#include "bindings/threads.h"

#include <strings.h>

#include <chrono>
#include <cstdlib>

#include "bindings/torch.h"
#include "cpu/own_threads.h"
#include "cpu/quota.h"

namespace armops {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

std::atomic<Index> assumed_cpus{0};

Index torch_threads() {
  uint32_t threads = 1;
  torch_get_num_threads(&threads);
  return threads;
}

// OpenMP then confines the calling thread to one place, so its affinity says nothing about the process's.
bool openmp_binds_threads() {
  const auto is_set = [](const char* name) { return std::getenv(name) && *std::getenv(name); };
  if (is_set("OMP_PROC_BIND")) return strcasecmp(std::getenv("OMP_PROC_BIND"), "false") != 0;
  return is_set("OMP_PLACES") || is_set("GOMP_CPU_AFFINITY") || is_set("KMP_AFFINITY");
}

const bool kIsBound = openmp_binds_threads();
const Index kQuota = read_cpu_quota().value_or(INT64_MAX);

Index usable_cpus() {
  if (const Index assumed = assumed_cpus.load(std::memory_order_relaxed)) return assumed;
  return kIsBound ? kQuota : within(Index(useful_cpus().count()), 1, kQuota);
}

// Notices that other processes keep torch's threads from their cores.
class Crowding {
 public:
  bool is_crowded(Clock::time_point now) const { return now < crowded_until_; }

  // `waited` is the part of a launch in which its caller only waited for the pool.
  void note(Clock::time_point start, Clock::time_point end, Clock::duration waited) {
    if (start - window_start_ > kWindow) {
      window_start_ = start;
      lost_ = {};
    }
    if (waited < kLongWait) return;
    lost_ += std::min<Clock::duration>(waited, kTolerated / 3);  // One long stall says little about the next launch.
    if (lost_ > kTolerated) crowded_until_ = end + kRetryAfter;
  }

 private:
  // A thread that has a core answers sooner than this, even from sleep. One that has none waits for a time slice.
  static constexpr auto kLongWait = 1ms;
  static constexpr auto kWindow = 200ms, kTolerated = 10ms, kRetryAfter = 2000ms;

  Clock::time_point window_start_, crowded_until_;
  Clock::duration lost_{};
};

// Returns how long the calling thread worked.
Clock::duration launch_on_torch(Index workers, Work work, void* context) {
  struct Job {
    Work work;
    void* context;
    Clock::duration worked;
  } job{work, context, {}};
  const auto chunk = [](int64_t begin, int64_t end, void* opaque) {
    Job& job = *static_cast<Job*>(opaque);
    const bool is_caller = begin == 0;
    const Clock::time_point start = is_caller ? Clock::now() : Clock::time_point();
    for (int64_t worker = begin; worker < end; ++worker) job.work(worker, job.context);
    if (is_caller) job.worked = Clock::now() - start;
  };
  check(torch_parallel_for(0, workers, 1, chunk, &job));
  return job.worked;
}

}  // namespace

Index usable_threads() {
  const Index threads = torch_threads();
  return threads == 1 ? 1 : lesser(threads, usable_cpus());
}

Index assume_cpus(Index count) { return assumed_cpus.exchange(greater(count, 0)); }

bool are_threads_bound() { return kIsBound; }

void launch_workers(Index workers, Work work, void* context) {
  thread_local Crowding crowding;
  const Clock::time_point start = Clock::now();
  // Our threads would share a bound caller's one place.
  if (!kIsBound && (torch_threads() > usable_cpus() || crowding.is_crowded(start)))
    return launch_on_own_threads(workers, work, context);
  const Clock::duration worked = launch_on_torch(workers, work, context);
  const Clock::time_point end = Clock::now();
  if (!assumed_cpus.load(std::memory_order_relaxed)) crowding.note(start, end, end - start - worked);
}

}  // namespace armops
