// Threads that stay together for a whole series of jobs, inside one parallel region.
#pragma once

#include <atomic>

#include "core/arithmetic.h"

namespace armops {

using Work = void (*)(Index worker, void* context);
// Calls work(worker, context) once for each worker in [0, workers), in parallel if it can, and waits for them all.
using Launch = void (*)(Index workers, Work work, void* context);

// A Launch may run its workers one after another. So the first to arrive leads, the others help with whichever jobs
// they are in time for, and the leader waits only for help that has already begun.
class Crew {
 public:
  // Calls lead(crew) once. It must not throw.
  template <class Lead>
  static void gather(Index threads, Launch launch, const Lead& lead) {
    Crew crew;
    auto arrive = [&] {
      const Index seat = crew.arrivals_.fetch_add(1, std::memory_order_relaxed);
      if (seat > 0) return crew.help(seat);
      lead(crew);
      crew.state_.store(kDismissed, std::memory_order_release);
    };
    launch(threads, [](Index, void* context) { (*static_cast<decltype(arrive)*>(context))(); }, &arrive);
  }

  // For the leader, which is worker 0. Others may never come, so any one worker must be able to do all of the work.
  void share(Index workers, Work work, void* context);

 private:
  // From the top: the job's number, the workers that it has room for (none once it is closed), and the helpers in it.
  static constexpr int kFieldBits = 16;
  static constexpr uint64_t kField = (1 << kFieldBits) - 1, kDismissed = ~uint64_t{0};

  void help(Index seat);

  alignas(kCacheLine) std::atomic<uint64_t> state_{0};
  Work work_ = nullptr;
  void* context_ = nullptr;
  alignas(kCacheLine) std::atomic<Index> arrivals_{0};
  uint64_t jobs_ = 0;
};

}  // namespace armops
