#include "runtime/lane.h"

#include <thread>
#include <utility>

#include "core/error.h"
#include "core/spin.h"
#include "cpu/cores.h"

namespace armops {
namespace {

// Longer than a token takes, and short enough that the rest of the program soon has its threads to itself.
constexpr std::chrono::milliseconds kIdleTime(250);

thread_local Lane* served = nullptr;

}  // namespace

void Lane::announce(std::unique_lock<std::mutex>& lock) {
  lock.unlock();
  ++changes_;
  changed_.notify_all();
  lock.lock();
}

// It spins, unless the lane is closed and its core may be wanted, and then sleeps. False if nothing came of that for
// the idle time.
template <class Condition>
bool Lane::await(std::unique_lock<std::mutex>& lock, const Condition& holds) {
  for (bool has_changed = true; has_changed && is_open_ && !holds();) {
    const Index seen = changes_;
    lock.unlock();
    has_changed = spin_until([&] { return changes_ != seen; });
    lock.lock();
  }
  return changed_.wait_for(lock, kIdleTime, holds);
}

bool Lane::open() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(is_open_, true)) return false;
  has_failed_ = false;
  return true;
}

void Lane::push(Job job) {
  std::unique_lock lock(mutex_);
  require(is_open_, "a stretch is deferred; the lane must be open for that");
  if (!has_thread_) std::thread(&Lane::serve, this).detach();
  has_thread_ = true;
  callers_cpu_ = current_cpu();
  jobs_.push_back(std::move(job));
  announce(lock);
}

bool Lane::wait() {
  std::unique_lock lock(mutex_);
  while (done_ < jobs_.size()) {
    await(lock, [&] { return offer_.work || done_ == jobs_.size(); });
    const Offer offer = std::exchange(offer_, {});
    if (!offer.work) continue;
    is_helped_ = true;
    lock.unlock();
    offer.work(offer.worker, offer.context);
    lock.lock();
    is_helped_ = false;
    announce(lock);
  }
  return is_open_ && !has_failed_;
}

void Lane::close() {
  {
    const std::lock_guard lock(mutex_);
    has_failed_ = true;
  }
  wait();
  std::deque<Job> ended;
  const std::lock_guard lock(mutex_);
  ended.swap(jobs_);
  done_ = 0;
  is_open_ = false;
  ++changes_;
}

void Lane::launch(Index workers, Work work, void* context) {
  Lane& lane = *served;
  std::unique_lock lock(lane.mutex_);
  lane.offer_ = {work, context, workers - 1};
  lane.announce(lock);
  lock.unlock();
  workers > 2 ? lane.helpers_(workers - 1, work, context) : work(0, context);
  lock.lock();
  lane.offer_ = {};
  while (!lane.await(lock, [&] { return !lane.is_helped_; })) continue;
}

void Lane::serve() {
  served = this;
  on_start_();
  std::unique_lock lock(mutex_);
  while (await(lock, [&] { return done_ < jobs_.size(); })) {
    if (!has_failed_) {
      const Job& job = jobs_[done_];
      const Index callers_cpu = callers_cpu_;
      lock.unlock();
      // Linux may wake a thread on its waker's CPU, above all in a virtual machine, and the two would take turns there.
      leave_cpu(callers_cpu);
      bool has_succeeded = false;
      try {
        has_succeeded = job(launch);
      } catch (const std::exception&) {
        // The caller does the work again by itself, and so meets the same error.
      }
      lock.lock();
      has_failed_ |= !has_succeeded;
    }
    ++done_;
    announce(lock);
  }
  has_thread_ = false;
}

}  // namespace armops
