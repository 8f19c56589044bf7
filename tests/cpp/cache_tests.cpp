// Reads the caches of machines that are not at hand, from copies of what Linux says of them.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "cpu/caches.h"
#include "harness.h"

namespace armops::test {
namespace {

// With no sizes, the system does not list its caches.
void expect_caches(const char* l1, const char* l2, const char* l2_cpus, const char* siblings, Caches expected) {
  const std::filesystem::path cpu = std::filesystem::temp_directory_path() / ("armops-cpu-" + std::to_string(getpid()));
  const auto say = [&](const std::string& name, const char* text) {
    std::filesystem::create_directories((cpu / name).parent_path());
    std::ofstream(cpu / name) << text << "\n";
  };
  const auto list = [&](int index, const char* level, const char* type, const char* size, const char* cpus) {
    const std::string entry = "cache/index" + std::to_string(index) + "/";
    say(entry + "level", level), say(entry + "type", type), say(entry + "size", size),
        say(entry + "shared_cpu_map", cpus);
  };
  say("topology/thread_siblings", siblings);
  if (l1) {
    list(0, "1", "Data", l1, siblings);
    list(1, "1", "Instruction", "48K", siblings);
    list(2, "2", "Unified", l2, l2_cpus);
    list(3, "3", "Unified", "32768K", "ff");
  }
  const Caches found = read_linux_caches(cpu);
  std::filesystem::remove_all(cpu);
  require(found.l1 == expected.l1 && found.l2 == expected.l2, "the caches are ", found.l1, " and ", found.l2, ", not ",
          expected.l1, " and ", expected.l2);
}

const Suite kCaches(
    "caches",
    [] {
      expect_caches("64K", "512K", "1", "1", {64 * kKiB, 512 * kKiB});   // An L2 for each core, as on a Raspberry Pi 5.
      expect_caches("32K", "1024K", "f", "1", {32 * kKiB, 256 * kKiB});  // One for four, as on a Raspberry Pi 4.
      expect_caches("48K", "1280K", "00000001,00000001", "00000001,00000001",
                    {48 * kKiB, 1280 * kKiB});  // Two threads a core.
      expect_caches("0K", "65536K", "1", "1", {Caches{}.l1, 4096 * kKiB});
      expect_caches(nullptr, nullptr, nullptr, "1", {});
    },
    Suite::kOnce);

}  // namespace
}  // namespace armops::test
