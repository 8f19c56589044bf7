#include "cpu/quota.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "cpu/system_files.h"

namespace armops {
namespace {

bool lists_cpu(const std::string& with_commas) { return ("," + with_commas + ",").find(",cpu,") != std::string::npos; }

// The lines of /proc/self/cgroup are "number:controllers:path". Version 2's has no controllers.
std::optional<std::string> own_group(const std::string& root, bool is_version_2) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string number, controllers, path;
       getline(file, number, ':') && getline(file, controllers, ':') && getline(file, path);) {
    if (is_version_2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return {};
}

// mountinfo writes a space or a backslash in a path as a backslash and three octal digits.
std::string unescaped(std::string path) {
  for (size_t i = 0; (i = path.find('\\', i)) != std::string::npos; ++i)
    path.replace(i, 4, 1, char(std::strtol(path.substr(i + 1, 3).c_str(), nullptr, 8)));
  return path;
}

// A mount may show only a part of the hierarchy, as a container's does. A group outside that part gets the part's top.
std::string path_below(const std::string& top, const std::string& group) {
  const std::string prefix = top == "/" ? "" : top;
  const bool is_below = group.starts_with(prefix + "/") && !group.starts_with("/..");
  return is_below ? group.substr(prefix.size()) : "";
}

// A group with no quota says "max" in version 2, and -1 in version 1.
std::optional<Index> quota_of(const std::string& directory, bool is_version_2) {
  Index quota = 0, period = 0;
  if (is_version_2) {
    std::ifstream(directory + "/cpu.max") >> quota >> period;
  } else {
    quota = std::atoll(first_word(directory + "/cpu.cfs_quota_us").c_str());
    period = std::atoll(first_word(directory + "/cpu.cfs_period_us").c_str());
  }
  if (quota <= 0 || period <= 0) return {};
  return (quota - 1) / period + 1;
}

}  // namespace

std::optional<Index> read_cpu_quota(const std::string& root) {
  std::optional<Index> tightest;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; getline(mounts, line);) {
    // A line is "id parent device top mount-point options... - type source options".
    std::string skipped, top, mount_point, type, options;
    std::istringstream fields(line);
    fields >> skipped >> skipped >> skipped >> top >> mount_point;
    while (fields >> skipped && skipped != "-") continue;
    fields >> type >> skipped >> options;

    const bool is_version_2 = type == "cgroup2";
    if (!is_version_2 && !(type == "cgroup" && lists_cpu(options))) continue;
    const std::optional<std::string> group = own_group(root, is_version_2);
    if (!group) continue;
    for (std::string below = path_below(unescaped(top), *group);; below.resize(below.rfind('/'))) {
      const std::optional<Index> quota = quota_of(root + unescaped(mount_point) + below, is_version_2);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
      if (below.empty()) break;
    }
  }
  return tightest;
}

}  // namespace armops
