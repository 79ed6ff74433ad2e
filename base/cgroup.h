// The limits that Linux's control groups put on this process, in versions 1 and 2.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace pyplex::base {

/// Where to look. Only tests change it.
struct CgroupRoot {
  /// The text of /proc/self/cgroup: one "ID:CONTROLLERS:PATH" line for each hierarchy.
  std::string membership;
  std::string mount;

  static CgroupRoot ofThisProcess();
};

/// The folders of the process's group and of each group above it, for a controller such as "pids".
/// Any of them may hold a limit, and some may not exist.
std::vector<std::string> cgroupFolders(const std::string& controller,
                                       const CgroupRoot& root = CgroupRoot::ofThisProcess());

/// The lowest CPU quota, in cores. Infinity if there is none.
double cgroupCpuQuota(const CgroupRoot& root = CgroupRoot::ofThisProcess());

/// The bytes that the process can still take, within the machine's memory and swap and its groups.
std::uint64_t availableMemory(const CgroupRoot& root = CgroupRoot::ofThisProcess());

}  // namespace pyplex::base
