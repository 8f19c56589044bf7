// Reads machines that are not at hand, from trees laid out as Linux's /sys and /proc. None was copied from a running
// board: the files follow the kernel's documented formats, and each board's figures say where they come from.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "cpu/caches.h"
#include "cpu/cores.h"
#include "cpu/memory.h"
#include "cpu/quota.h"
#include "harness.h"

namespace armops::test {
namespace {

class Tree {
 public:
  ~Tree() { std::filesystem::remove_all(root_); }

  std::string root() const { return root_; }

  void say(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text << "\n";
  }

  void list_caches(const std::string& cpu, const char* l1, const char* l2, const char* l2_cpus = "1",
                   const char* siblings = "1") const {
    const auto list = [&](int index, const char* level, const char* type, const char* size, const char* cpus) {
      const std::string entry = cpu + "/cache/index" + std::to_string(index) + "/";
      say(entry + "level", level);
      say(entry + "type", type);
      say(entry + "size", size);
      say(entry + "shared_cpu_map", cpus);
    };
    say(cpu + "/topology/thread_siblings", siblings);
    list(0, "1", "Data", l1, siblings);
    list(1, "1", "Instruction", "48K", siblings);
    list(2, "2", "Unified", l2, l2_cpus);
    list(3, "3", "Unified", "32768K", "ff");
  }

 private:
  std::filesystem::path root_ = std::filesystem::temp_directory_path() / ("armops-tree-" + std::to_string(getpid()));
};

void expect_caches(const std::string& cpu_directory, Caches expected) {
  const Caches found = read_linux_caches(cpu_directory);
  require(found.l1 == expected.l1 && found.l2 == expected.l2, "the caches are ", found.l1, " and ", found.l2, ", not ",
          expected.l1, " and ", expected.l2);
}

void expect_caches(const char* l1, const char* l2, const char* l2_cpus, const char* siblings, Caches expected) {
  const Tree tree;
  tree.list_caches("cpu0", l1, l2, l2_cpus, siblings);
  expect_caches(tree.root() + "/cpu0", expected);
}

const Suite kCaches(
    "caches",
    [] {
      expect_caches("64K", "512K", "1", "1", {64 * kKiB, 512 * kKiB});   // An L2 for each core, as on a Raspberry Pi 5.
      expect_caches("32K", "1024K", "f", "1", {32 * kKiB, 256 * kKiB});  // One for four, as on a Raspberry Pi 4.
      expect_caches("48K", "1280K", "00000001,00000001", "00000001,00000001",
                    {48 * kKiB, 1280 * kKiB});  // Two threads a core.
      expect_caches("0K", "65536K", "1", "1", {Caches{}.l1, 4096 * kKiB});
      expect_caches(Tree().root(), {});  // A system that does not say.
    },
    Suite::kOnce);

const Suite kSharedMemory(
    "shared_memory",
    [] {
      const Tree tree;
      require(read_linux_last_level(tree.root() + "/cpu0") == 0, "a system that does not say has a last-level cache");
      tree.list_caches("cpu0", "64K", "512K");
      const Index large = read_linux_last_level(tree.root() + "/cpu0"), small = 2048 * kKiB;
      require(large == 32768 * kKiB, "the last-level cache has ", large, " bytes");
      const double alone = shared_bytes_per_cycle(1, large);
      require(shared_bytes_per_cycle(1, small) == alone, "one thread's bandwidth depends on the cache");
      require(shared_bytes_per_cycle(4, large) == 4 * alone, "four threads exhaust a server's memory");
      require(shared_bytes_per_cycle(4, 0) == 4 * alone, "four threads exhaust an unknown memory");
      require(shared_bytes_per_cycle(4, small) == shared_bytes_per_cycle(2, small), "a small board has no ceiling");
    },
    Suite::kOnce);

void expect_useful(const Cores& cores, unsigned long allowed, unsigned long expected) {
  const unsigned long found = cores.worth_using(allowed).to_ulong();
  require(found == expected, "of the CPUs in the mask ", allowed, ", those in ", found, " are used, not ", expected);
}

void expect_useful(std::initializer_list<int> capacities, unsigned long expected) {
  const Tree tree;
  int cpu = 0;
  for (const int capacity : capacities)
    tree.say("cpu" + std::to_string(cpu++) + "/cpu_capacity", capacity ? std::to_string(capacity) : "");
  expect_useful(Cores(tree.root()), (1ul << cpu) - 1, expected);
}

// The order of the cores, their caches and capacity-dmips-mhz are those of Linux's rk3588-base.dtsi. Where Linux knows
// the clocks it scales capacities by them, and 1.8 GHz beside 2.4 makes 530 into 397.
void check_rk3588(const char* little_capacity) {
  const Tree tree;
  for (int number = 0; number < 8; ++number) {
    const std::string cpu = "cpu" + std::to_string(number);
    const bool is_big = number >= 4;
    tree.say(cpu + "/cpu_capacity", is_big ? "1024" : little_capacity);
    tree.list_caches(cpu, is_big ? "64K" : "32K", is_big ? "512K" : "128K");
  }
  const Cores cores(tree.root());
  expect_caches(cores.directory(cores.fastest(0xff)), {64 * kKiB, 512 * kKiB});
  expect_caches(cores.directory(cores.fastest(0x0e)), {32 * kKiB, 128 * kKiB});
  require(cores.fastest(0xc3) == 6, "the fastest allowed core is ", cores.fastest(0xc3), ", not 6");
  expect_useful(cores, 0xff, 0xf0);
  expect_useful(cores, 0x0f, 0x0f);
  expect_useful(cores, 0x11, 0x10);
  expect_useful(cores, 0x1f, 0x1f);  // Five shares on little cores end sooner than one whole on a big one.
}

const Suite kCores(
    "cores",
    [] {
      check_rk3588("530");
      check_rk3588("397");
      // These are made up, to stand for kinds of machine.
      expect_useful({1024, 1024, 1024, 1024}, 0xf);
      expect_useful({0, 0, 0, 0}, 0xf);                                   // No capacities are listed.
      expect_useful({400, 400, 400, 400, 1024, 1024, 990, 990}, 0xf0);    // Big cores with two clocks.
      expect_useful({280, 280, 280, 280, 850, 850, 850, 1024}, 0xf0);     // Three kinds.
      expect_useful({720, 720, 720, 720, 1024, 1024, 1024, 1024}, 0xff);  // Middle cores repay their share.
    },
    Suite::kOnce);

using Files = std::initializer_list<std::pair<const char*, const char*>>;

// Zero stands for no quota.
void expect_quota(Index expected, const char* groups, const std::string& mounts, Files files) {
  const Tree tree;
  tree.say("proc/self/cgroup", groups);
  tree.say("proc/self/mountinfo", "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n" + mounts);
  for (const auto& [name, text] : files) tree.say(name, text);
  const Index found = read_cpu_quota(tree.root()).value_or(0);
  require(found == expected, "the quota of ", groups, " is ", found, ", not ", expected);
}

const Suite kQuota(
    "quota",
    [] {
      const std::string v2 = "30 22 0:26 / /cg rw,nosuid shared:4 master:2 - cgroup2 cgroup2 rw,nsdelegate";
      expect_quota(2, "0::/", v2, {{"cg/cpu.max", "200000 100000"}});
      expect_quota(2, "0::/", v2, {{"cg/cpu.max", "150000 100000"}});
      expect_quota(1, "0::/", v2, {{"cg/cpu.max", "1000 100000"}});
      expect_quota(0, "0::/", v2, {{"cg/cpu.max", "max 100000"}});
      expect_quota(0, "0::/", v2, {{"cg/cpu.max", "100000 0"}});
      expect_quota(0, "0::/a", v2, {{"cg/other/cpu.max", "100000 100000"}});
      expect_quota(3, "0::/pod/box:1/task", v2,
                   {{"cg/pod/cpu.max", "150000 50000"},
                    {"cg/pod/box:1/cpu.max", "800000 100000"},
                    {"cg/pod/box:1/task/cpu.max", "max 100000"}});
      expect_quota(1, "0::/pod/box", v2, {{"cg/pod/cpu.max", "400000 100000"}, {"cg/pod/box/cpu.max", "5000 10000"}});
      expect_quota(4, "0::/../outside", v2, {{"cg/cpu.max", "400000 100000"}, {"outside/cpu.max", "1000 1000"}});
      expect_quota(5, "0::/a", "30 22 0:26 / /my\\040groups rw - cgroup2 none rw",
                   {{"my groups/a/cpu.max", "500000 100000"}});

      // A container sees its group by the host's name for it, and has only that part mounted.
      const std::string v1 =
          "31 22 0:27 /docker/1f /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
          "32 22 0:28 /docker/1f /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
          "33 22 0:29 / /cg/unified rw - cgroup2 cgroup2 rw";
      const char* groups = "5:cpuset:/docker/1f\n4:cpu,cpuacct:/docker/1f/inner\n0::/";
      const auto expect_v1 = [&](Index expected, const char* outer, const char* inner) {
        expect_quota(expected, groups, v1,
                     {{"cg/cpu,cpuacct/cpu.cfs_quota_us", outer},
                      {"cg/cpu,cpuacct/cpu.cfs_period_us", "100000"},
                      {"cg/cpu,cpuacct/inner/cpu.cfs_quota_us", inner},
                      {"cg/cpu,cpuacct/inner/cpu.cfs_period_us", "100000"}});
      };
      expect_v1(2, "200000", "-1");
      expect_v1(3, "600000", "250000");
      expect_v1(0, "-1", "-1");
      require(!read_cpu_quota(Tree().root()), "a system with no control groups has a quota");
    },
    Suite::kOnce);

}  // namespace
}  // namespace armops::test
