#include "runtime/cpus.h"

#include <pyplex/errors.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <limits>
#include <sstream>

namespace pyplex::detail {
namespace {

/// Room for the kernel's largest configuration, 8,192 CPUs. One cpu_set_t holds 1,024.
using CpuMask = std::array<cpu_set_t, 8>;

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

/// Version 2 has "QUOTA PERIOD" or "max PERIOD" in one file. Version 1 has two, and -1 for none.
double quotaIn(const std::string& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : kUnlimited;
}

}  // namespace

double cgroupCpuQuota(const std::string& membership, const std::string& mount) {
  double lowest = kUnlimited;
  std::istringstream lines(membership);
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(lines, id, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, path)) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    // A container may see only the last part of the path, mounted as the root.
    const std::string root = controllers.empty() ? mount : mount + "/cpu";
    for (;; path.erase(path.rfind('/'))) {
      lowest = std::min(lowest, quotaIn(root + path));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return lowest;
}

void pinThisThread(const std::vector<int>& cpus) {
  CpuMask mask{};
  std::string listed;
  for (const int cpu : cpus) {
    CPU_SET_S(static_cast<std::size_t>(cpu), sizeof mask, mask.data());
    listed += (listed.empty() ? "" : ", ") + std::to_string(cpu);
  }
  if (sched_setaffinity(0, sizeof mask, mask.data()) != 0) {
    throw StartError("cpuSets names the CPUs {" + listed + "}, and the process may use none");
  }
}

}  // namespace pyplex::detail

std::size_t pyplex::usableCores() {
  detail::CpuMask mask{};
  const bool known = sched_getaffinity(0, sizeof mask, mask.data()) == 0;
  const double cores = known ? CPU_COUNT_S(sizeof mask, mask.data()) : 1;
  std::ostringstream membership;
  membership << std::ifstream("/proc/self/cgroup").rdbuf();
  const double quota = detail::cgroupCpuQuota(membership.str(), "/sys/fs/cgroup");
  return static_cast<std::size_t>(std::max(1.0, std::min(cores, std::floor(quota))));
}
