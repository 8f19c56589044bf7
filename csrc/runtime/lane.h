// Runs jobs in order on a thread of its own, while their caller goes on. When the caller comes to wait, it helps.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "core/crew.h"

namespace armops {

// One caller at a time has it, from `open` to `close`. It must outlive its thread, which ends once it has been idle.
class Lane {
 public:
  // It says whether it succeeded. Its launches get the caller as one of their workers, who may come late or never.
  using Job = std::function<bool(Launch launch)>;

  // `helpers` runs the other workers. Each new thread of the lane's calls `on_start` first.
  Lane(Launch helpers, void (*on_start)()) : helpers_(helpers), on_start_(on_start) {}

  // False if another caller has it.
  bool open();
  void push(Job job);
  // Whether all jobs since `open` succeeded. Those after one that failed are skipped.
  bool wait();
  // It skips the jobs that have not begun, waits for the one that has, and destroys them all on the calling thread.
  void close();

 private:
  struct Offer {
    Work work = nullptr;
    void* context = nullptr;
    Index worker = 0;
  };

  static void launch(Index workers, Work work, void* context);
  void serve();
  void announce(std::unique_lock<std::mutex>& lock);
  template <class Condition>
  bool await(std::unique_lock<std::mutex>& lock, const Condition& holds);

  const Launch helpers_;
  void (*const on_start_)();
  std::mutex mutex_;
  std::condition_variable changed_;
  alignas(kSharedLine) std::atomic<Index> changes_{0};
  std::deque<Job> jobs_;
  size_t done_ = 0;
  Offer offer_;
  Index callers_cpu_ = 0;
  bool is_open_ = false, has_failed_ = false, has_thread_ = false, is_helped_ = false;
};

}  // namespace armops
