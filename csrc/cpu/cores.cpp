#include "cpu/cores.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <thread>

#include "cpu/system_files.h"

#ifdef __linux__
#include <sched.h>
#endif

namespace armops {
namespace {

// Capacities come from scalar benchmarks, which flatter little cores: their vectors are narrower too.
constexpr double kGainForSlowerCores = 1.25;

CpuSet every_cpu() {
  static const size_t count = std::thread::hardware_concurrency();
  const CpuSet all = ~CpuSet();
  return count > 0 && count < all.size() ? all >> (all.size() - count) : all;
}

}  // namespace

#ifdef __linux__

CpuSet allowed_cpus() {
  unsigned long words[CpuSet().size() / 64] = {};
  if (sched_getaffinity(0, sizeof(words), reinterpret_cast<cpu_set_t*>(words))) return every_cpu();
  CpuSet cpus;
  for (size_t i = 0; i < std::size(words); ++i) {
    if (words[i]) cpus |= CpuSet(words[i]) << 64 * i;
  }
  return cpus;
}

void confine_this_thread(const CpuSet& cpus) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (size_t cpu = 0; cpu < cpus.size(); ++cpu) {
    if (cpus[cpu]) CPU_SET(cpu, &mask);
  }
  sched_setaffinity(0, sizeof(mask), &mask);
}

#else

CpuSet allowed_cpus() { return every_cpu(); }
void confine_this_thread(const CpuSet&) {}

#endif

Index current_cpu() {
#ifdef __linux__
  return sched_getcpu();
#else
  return kUnknownCpu;
#endif
}

void leave_cpu(Index cpu) {
  if (cpu == kUnknownCpu || cpu != current_cpu() || cpu >= Index(CpuSet().size())) return;
  const CpuSet allowed = allowed_cpus();
  confine_this_thread(CpuSet(allowed).reset(cpu));
  confine_this_thread(allowed);
}

Cores::Cores(std::string directory) : directory_(std::move(directory)) {
  std::map<Index, CpuSet, std::greater<>> by_capacity;
  for (size_t cpu = 0; cpu < CpuSet().size() && access(this->directory(cpu).c_str(), F_OK) == 0; ++cpu) {
    const Index capacity = std::atol(first_word(this->directory(cpu) + "/cpu_capacity").c_str());
    if (capacity > 0) by_capacity[capacity].set(cpu);
  }
  for (const auto& [capacity, cpus] : by_capacity) kinds_.push_back({capacity, cpus});
}

std::string Cores::directory(Index cpu) const { return directory_ + "/cpu" + std::to_string(cpu); }

Index Cores::fastest(const CpuSet& allowed) const {
  const auto kind = std::find_if(kinds_.begin(), kinds_.end(), [&](const Kind& k) { return (k.cpus & allowed).any(); });
  const CpuSet best = kind == kinds_.end() ? allowed : kind->cpus & allowed;
  for (size_t cpu = 0; cpu < best.size(); ++cpu) {
    if (best[cpu]) return Index(cpu);
  }
  return 0;
}

CpuSet Cores::worth_using(const CpuSet& allowed) const {
  if (kinds_.size() < 2) return allowed;
  CpuSet best = allowed, so_far;
  Index fastest_capacity = 0;
  double best_speed = 0;
  for (const Kind& kind : kinds_) {
    if ((kind.cpus & allowed).none()) continue;
    so_far |= kind.cpus & allowed;
    fastest_capacity = greater(fastest_capacity, kind.capacity);
    // Cores of one design differ a little by their clocks.
    const bool is_little = double(kind.capacity) * kGainForSlowerCores < double(fastest_capacity);
    const double speed = double(so_far.count()) * double(kind.capacity) / (is_little ? kGainForSlowerCores : 1);
    if (speed > best_speed) {
      best = so_far;
      best_speed = speed;
    }
  }
  return best;
}

}  // namespace armops
