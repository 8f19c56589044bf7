#include "cpu/own_threads.h"

#include <pthread.h>

#include <optional>
#include <system_error>
#include <thread>

namespace armops {
namespace {

class Pool {
 public:
  // It is never destroyed, since another thread may still be calling while the process exits.
  static Pool& instance() {
    static Pool& pool = *new Pool;
    return pool;
  }

  // Calls `work` on the calling thread, and on any of the first `workers - 1` helpers that come in time.
  void share(Index workers, Work work, void* context) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return work(0, context);
    if (const CpuSet cpus = useful_cpus(); cpus != cpus_) {
      stop();
      cpus_ = cpus;
    }
    start(workers - 1);
    crew_->share(workers, work, context);
  }

 private:
  Pool() {
    const auto before_fork = [] {
      instance().mutex_.lock();
      instance().stop();
    };
    const auto after_fork = [] { instance().mutex_.unlock(); };
    pthread_atfork(before_fork, after_fork, after_fork);
  }

  void start(Index helpers) {
    if (!crew_) crew_.emplace();
    try {
      for (Index seat = std::ssize(threads_) + 1; seat <= helpers; ++seat) {
        threads_.emplace_back([this, seat] {
          confine_this_thread(cpus_);
          crew_->help(seat);
        });
      }
    } catch (const std::system_error&) {
      // The process may have no more threads, so those that it has do the work.
    }
  }

  void stop() {
    if (crew_) crew_->dismiss();
    for (std::thread& thread : threads_) thread.join();
    threads_.clear();
    crew_.reset();
  }

  std::optional<Crew> crew_;
  std::mutex mutex_;
  std::vector<std::thread> threads_;
  CpuSet cpus_;
};

}  // namespace

CpuSet useful_cpus() {
  static const Cores& cores = *new Cores(kLinuxCpus);
  return cores.worth_using(allowed_cpus());
}

void launch_on_own_threads(Index workers, Work work, void* context) {
  alignas(kSharedLine) std::atomic<Index> claimed{0};
  auto claim = [&] {
    for (Index worker; (worker = claimed.fetch_add(1, std::memory_order_relaxed)) < workers;) work(worker, context);
  };
  Pool::instance().share(workers, [](Index, void* claimer) { (*static_cast<decltype(claim)*>(claimer))(); }, &claim);
}

}  // namespace armops
