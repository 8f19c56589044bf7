// How a thread waits before it sleeps.
#pragma once

#include <chrono>

namespace armops {

// Waking a thread takes 50 to 100 microseconds, so sleeping adds at most a fifth to a wait that is longer than this.
// A decoder's steps are far closer together, and a scheduler's time slice is several times as long.
constexpr std::chrono::microseconds kSpinTime(500);

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");  // YIELD takes no time on cores without SMT.
#endif
}

// Returns whether it came true in time. It never yields: beside a busy process, that gives away a whole time slice.
template <class Condition>
bool spin_until(const Condition& holds) {
  using Clock = std::chrono::steady_clock;
  constexpr int kSpinsBetweenClocks = 64;
  for (Clock::time_point deadline{};;) {
    for (int i = 0; i < kSpinsBetweenClocks; ++i) {
      if (holds()) return true;
      relax();
    }
    const Clock::time_point now = Clock::now();
    if (deadline == Clock::time_point{}) deadline = now + kSpinTime;
    if (now >= deadline) return false;
  }
}

}  // namespace armops
