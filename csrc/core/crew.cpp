// A thread says that it sleeps before its last look at the state, and whoever changes the state looks for sleepers
// afterwards. All four accesses are sequentially consistent, so at least one of the two sees the other.
#include "core/crew.h"

#include "core/spin.h"

namespace armops {

void Crew::share(Index workers, Work work, void* context) {
  work_ = work;
  context_ = context;
  const uint64_t job = (state_.load(std::memory_order_relaxed) >> 2 * kFieldBits) + 1;
  state_ = (job << kFieldBits | lesser(workers, kField)) << kFieldBits;
  wake_helpers(workers);
  work(0, context);
  if (state_.fetch_and(~(kField << kFieldBits)) & kField) wait_for_helpers();
}

void Crew::dismiss() {
  state_ = kDismissed;
  wake_helpers(kNobody);
}

void Crew::help(Index seat) {
  uint64_t state = 0, last_job = 0;
  const auto is_wanted = [&] {
    state = state_;
    const uint64_t job = state >> 2 * kFieldBits, room = state >> kFieldBits & kField;
    return state == kDismissed || (job != last_job && uint64_t(seat) < room);
  };
  while (true) {
    if (!spin_until(is_wanted)) {
      std::unique_lock lock(mutex_);
      first_sleeping_seat_ = lesser(first_sleeping_seat_, seat);
      if (!is_wanted()) {
        ++sleepers_;
        job_opened_.wait(lock);
        --sleepers_;
        continue;  // That job may be over by now, but the next is likely to follow soon.
      }
    }
    if (state == kDismissed) return;
    if (!state_.compare_exchange_weak(state, state + 1)) continue;
    work_(seat, context_);
    last_job = state >> 2 * kFieldBits;
    leave_job();
  }
}

Index Crew::sleepers() const {
  const std::lock_guard lock(mutex_);
  return sleepers_;
}

void Crew::wake_helpers(Index workers) {
  if (first_sleeping_seat_ >= workers) return;
  {
    const std::lock_guard lock(mutex_);
    first_sleeping_seat_ = kNobody;
  }
  job_opened_.notify_all();
}

void Crew::wait_for_helpers() {
  const auto have_left = [&] { return (state_ & kField) == 0; };
  if (spin_until(have_left)) return;
  std::unique_lock lock(mutex_);
  leader_sleeps_ = true;
  ++sleepers_;
  job_done_.wait(lock, have_left);
  --sleepers_;
  leader_sleeps_ = false;
}

void Crew::leave_job() {
  const bool was_last = (state_.fetch_sub(1) & kField) == 1;
  if (!was_last || !leader_sleeps_) return;
  mutex_.lock();  // The leader is then either waiting, or past its wait.
  mutex_.unlock();
  job_done_.notify_one();
}

}  // namespace armops
