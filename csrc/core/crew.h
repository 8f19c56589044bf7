// Threads that stay together for a whole series of jobs.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "core/arithmetic.h"

namespace armops {

// What a counter that threads share must have to itself. Apple's cores have lines this long, and Intel's fetch their
// 64-byte lines in pairs.
constexpr Index kSharedLine = 128;

using Work = void (*)(Index worker, void* context);
// Calls work(worker, context) once for each worker in [0, workers), in parallel if it can, and waits for them all.
using Launch = void (*)(Index workers, Work work, void* context);

// One thread leads. The others help with whichever jobs they are in time for, and the leader waits only for help that
// has already begun. Whoever waits spins for a bounded time, and then sleeps.
class Crew {
 public:
  // Calls lead(crew) once. It must not throw. A Launch may run its workers one after another, so the first to arrive
  // leads.
  template <class Lead>
  static void gather(Index threads, Launch launch, const Lead& lead) {
    Crew crew;
    auto arrive = [&] {
      const Index seat = crew.arrivals_.fetch_add(1, std::memory_order_relaxed);
      if (seat > 0) return crew.help(seat);
      lead(crew);
      crew.dismiss();
    };
    launch(threads, [](Index, void* context) { (*static_cast<decltype(arrive)*>(context))(); }, &arrive);
  }

  // For the leader, which is worker 0. Others may never come, so any one worker must be able to do all of the work.
  void share(Index workers, Work work, void* context);
  void dismiss();

  // For each other thread, with a seat of its own from 1 up. Returns once the crew is dismissed.
  void help(Index seat);

  Index sleepers() const;

 private:
  // From the top: the job's number, the workers that it has room for (none once it is closed), and the helpers in it.
  static constexpr int kFieldBits = 16;
  static constexpr uint64_t kField = (1 << kFieldBits) - 1, kDismissed = ~uint64_t{0};
  static constexpr Index kNobody = INT64_MAX;

  void wake_helpers(Index workers);
  void wait_for_helpers();
  void leave_job();

  alignas(kSharedLine) std::atomic<uint64_t> state_{0};
  Work work_ = nullptr;
  void* context_ = nullptr;

  // Read on every job, and written only by a thread that arrives, falls asleep or wakes another.
  alignas(kSharedLine) std::atomic<Index> arrivals_{0};
  std::atomic<Index> first_sleeping_seat_{kNobody};
  std::atomic<bool> leader_sleeps_{false};
  mutable std::mutex mutex_;
  std::condition_variable job_opened_, job_done_;
  Index sleepers_ = 0;
};

}  // namespace armops
