// Which CPUs a thread may run on, and which of those are worth using where they differ in speed.
#pragma once

#include <bitset>
#include <string>
#include <vector>

#include "core/arithmetic.h"

namespace armops {

using CpuSet = std::bitset<1024>;

// The calling thread's affinity. Where the system has none, or does not say, every CPU.
CpuSet allowed_cpus();
// Does nothing if the system refuses.
void confine_this_thread(const CpuSet& cpus);

constexpr Index kUnknownCpu = -1;
Index current_cpu();
// Moves the calling thread to another of its CPUs if it is on that one. Its affinity stays as it was.
void leave_cpu(Index cpu);

constexpr const char* kLinuxCpus = "/sys/devices/system/cpu";

class Cores {
 public:
  // From a directory laid out as `kLinuxCpus`. CPUs that give no `cpu_capacity` all count as equal.
  explicit Cores(std::string directory);

  std::string directory(Index cpu) const;

  // The first with the greatest capacity, so that every run makes the same choices.
  Index fastest(const CpuSet& allowed) const;

  // A step is divided evenly, and ends when its slowest core does. So slow cores join only where they are so many, or
  // so little slower, that the step ends sooner.
  CpuSet worth_using(const CpuSet& allowed) const;

 private:
  struct Kind {
    Index capacity;
    CpuSet cpus;
  };

  std::string directory_;
  std::vector<Kind> kinds_;  // The fastest first.
};

}  // namespace armops
