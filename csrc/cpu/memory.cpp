#include "cpu/memory.h"

#include <algorithm>
#include <fstream>

#include "cpu/tuning.h"

namespace armops {
namespace {

// No system reports its memory's bandwidth. But a larger last-level cache holds more of a model, and comes with more
// channels: a Raspberry Pi 5 has 2 MiB and under 5 bytes a cycle, and a desktop or a server 32 MiB and ten times that.
constexpr double kBytesPerCycleForEachMiB = 1.5, kFewestBytesPerCycle = 5;

}  // namespace

double shared_bytes_per_cycle(Index threads, Index last_level_bytes) {
  const double unshared = double(threads) * tuning::kBytesPerCycle;
  if (threads == 1 || last_level_bytes == 0) return unshared;
  const double ceiling = kBytesPerCycleForEachMiB * double(last_level_bytes) / double(kKiB * kKiB);
  return std::min(unshared, std::max(ceiling, kFewestBytesPerCycle));
}

Index read_linux_last_level(const std::string& cpu_directory) {
  Index largest_kib = 0;
  for (Index entry = 0, kib; std::ifstream(cpu_directory + "/cache/index" + std::to_string(entry) + "/size") >> kib;
       ++entry)
    largest_kib = greater(largest_kib, kib);
  return largest_kib * kKiB;
}

Index last_level_cache_bytes() {
  static const Index bytes = read_linux_last_level("/sys/devices/system/cpu/cpu0");
  return bytes;
}

}  // namespace armops
