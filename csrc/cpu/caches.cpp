#include "cpu/caches.h"

#include <bit>
#include <cctype>
#include <cstdio>
#include <cstdlib>

#include "core/error.h"
#include "cpu/cores.h"
#include "cpu/system_files.h"

#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

namespace armops {
namespace {

// Virtual machines report sizes that no core has, and blocks past these bounds would only be slower.
constexpr Range kL1Bounds{16 * kKiB, 256 * kKiB}, kL2Bounds{128 * kKiB, 4096 * kKiB};

Caches bounded(Index l1, Index l2) {
  const Caches defaults;
  return {l1 > 0 ? within(l1, kL1Bounds.begin, kL1Bounds.end) : defaults.l1,
          l2 > 0 ? within(l2, kL2Bounds.begin, kL2Bounds.end) : defaults.l2};
}

// A mask is hexadecimal, with commas between its words.
Index cpus_in_mask(const std::string& path) {
  Index count = 0;
  for (const char digit : first_word(path)) {
    if (std::isxdigit(digit)) count += std::popcount(std::stoul(std::string(1, digit), nullptr, 16));
  }
  return greater(count, 1);
}

#ifdef __APPLE__

Caches system_caches() {
  const auto number = [](const char* name) {
    int64_t value = 0;  // Some have 32 bits, which fill its lower half.
    size_t size = sizeof(value);
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
  };
  // Level 0 is the performance cores.
  return bounded(number("hw.perflevel0.l1dcachesize"),
                 number("hw.perflevel0.l2cachesize") / greater(1, number("hw.perflevel0.cpusperl2")));
}

#else

Caches system_caches() {
  const Cores cores(kLinuxCpus);
  return read_linux_caches(cores.directory(cores.fastest(allowed_cpus())));
}

#endif

}  // namespace

Caches read_linux_caches(const std::string& cpu_directory) {
  constexpr int kMaxEntries = 8;
  const Index threads_of_core = cpus_in_mask(cpu_directory + "/topology/thread_siblings");
  Index l1 = 0, l2 = 0;
  for (int i = 0; i < kMaxEntries; ++i) {
    const std::string entry = cpu_directory + "/cache/index" + std::to_string(i) + "/";
    if (first_word(entry + "type") == "Instruction") continue;
    const std::string level = first_word(entry + "level");
    const Index bytes = std::atol(first_word(entry + "size").c_str()) * kKiB;
    if (level == "1") l1 = bytes;
    if (level == "2") l2 = bytes / greater(1, cpus_in_mask(entry + "shared_cpu_map") / threads_of_core);
  }
  return bounded(l1, l2);
}

Caches detect_caches() {
  const char* given = std::getenv("TORCH_ARMOPS_CACHES");
  if (!given || !*given) return system_caches();
  int l1, l2;
  char rest;
  require(std::sscanf(given, "%6d,%6d%c", &l1, &l2, &rest) == 2 && l1 > 0 && l2 > 0, "TORCH_ARMOPS_CACHES is '", given,
          "'; it must be the sizes in KiB of one core's L1 and L2, such as 64,1024");
  return bounded(l1 * kKiB, l2 * kKiB);
}

}  // namespace armops
