#include "base/cgroup.h"

#include <algorithm>
#include <fstream>
#include <limits>

#include "base/kernel_files.h"
#include "base/text.h"

namespace pyplex::base {
namespace {

/// A group's limit, less what the kernel cannot reclaim from it.
std::uint64_t roomInGroup(const std::string& folder, const char* limitFile, const char* anonKey,
                          const char* sharedKey) {
  const auto limit = numberAfter(readKernelFile(folder + limitFile));
  if (!limit) return UINT64_MAX;
  const std::string stat = readKernelFile(folder + "/memory.stat");
  const std::uint64_t used =
      numberAfter(stat, anonKey).value_or(0) + numberAfter(stat, sharedKey).value_or(0);
  return *limit - std::min(*limit, used);
}

}  // namespace

CgroupRoot CgroupRoot::ofThisProcess() {
  return {readKernelFile("/proc/self/cgroup"), "/sys/fs/cgroup"};
}

std::vector<std::string> cgroupFolders(const std::string& controller, const CgroupRoot& root) {
  std::vector<std::string> folders;
  for (std::string_view lines = root.membership; !lines.empty();) {
    std::string_view path = takeUntil(lines, '\n');
    if (takeUntil(path, ':').empty()) continue;
    // Version 2 has one hierarchy, which names no controller. Version 1 mounts one for each.
    const std::string controllers = std::string(",").append(takeUntil(path, ':')) + ",";
    const bool isUnified = controllers == ",,";
    if (!isUnified && controllers.find("," + controller + ",") == std::string::npos) continue;
    // A container may see only the last part of the path, mounted as the root.
    for (;; path = path.substr(0, path.rfind('/'))) {
      folders.push_back(root.mount + (isUnified ? "" : "/" + controller) + std::string(path));
      if (path.find('/') == std::string_view::npos) break;
    }
  }
  return folders;
}

double cgroupCpuQuota(const CgroupRoot& root) {
  double lowest = std::numeric_limits<double>::infinity();
  for (const std::string& folder : cgroupFolders("cpu", root)) {
    // Version 2 has "QUOTA PERIOD" or "max PERIOD" in one file. Version 1 has two, and -1 for none.
    double quota = 0;
    double period = 0;
    if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
      std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
      std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) lowest = std::min(lowest, quota / period);
  }
  return lowest;
}

std::uint64_t availableMemory(const CgroupRoot& root) {
  const std::string info = readKernelFile("/proc/meminfo");
  const auto freeKiB = numberAfter(info, "MemAvailable:");
  const std::uint64_t swapKiB = numberAfter(info, "SwapFree:").value_or(0);
  std::uint64_t room = freeKiB ? (*freeKiB + swapKiB) << 10 : INT64_MAX;
  for (const std::string& folder : cgroupFolders("memory", root)) {
    room = std::min({room, roomInGroup(folder, "/memory.max", "anon ", "shmem "),
                     roomInGroup(folder, "/memory.limit_in_bytes", "total_rss ", "total_shmem ")});
  }
  return room;
}

}  // namespace pyplex::base
