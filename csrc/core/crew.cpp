#include "core/crew.h"

#include <thread>

namespace armops {
namespace {

// Spins for about as long as a small job takes, and then lets other threads run, since they may outnumber the cores.
class Patience {
 public:
  void wait() {
    constexpr int kSpins = 256;
    if (spins_ == kSpins) return std::this_thread::yield();
    ++spins_;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // YIELD takes no time on cores without SMT.
#endif
  }

 private:
  int spins_ = 0;
};

}  // namespace

void Crew::share(Index workers, Work work, void* context) {
  work_ = work;
  context_ = context;
  state_.store((++jobs_ << kFieldBits | lesser(workers, kField)) << kFieldBits, std::memory_order_release);
  work(0, context);
  uint64_t state = state_.fetch_and(~(kField << kFieldBits), std::memory_order_acq_rel);
  for (Patience patience; state & kField; state = state_.load(std::memory_order_acquire)) patience.wait();
}

void Crew::help(Index seat) {
  uint64_t last_job = 0;
  for (Patience patience;;) {
    uint64_t state = state_.load(std::memory_order_acquire);
    if (state == kDismissed) return;
    const uint64_t job = state >> 2 * kFieldBits, room = state >> kFieldBits & kField;
    if (job == last_job || uint64_t(seat) >= room) {
      patience.wait();
    } else if (state_.compare_exchange_weak(state, state + 1, std::memory_order_acquire)) {
      work_(seat, context_);
      state_.fetch_sub(1, std::memory_order_release);
      last_job = job;
      patience = {};
    }
  }
}

}  // namespace armops
