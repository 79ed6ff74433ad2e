// The CPUs that this process may use.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace pyplex::detail {

/// The cores in the affinity mask, or fewer if a cgroup's quota is lower. At least 1.
std::size_t usableCores();

/// The lowest CPU quota, in cores, of the cgroups in `membership` (the text of /proc/self/cgroup)
/// and their parents, under the folder `mount`. Infinity if none has one.
double cgroupCpuQuota(const std::string& membership, const std::string& mount);

/// Throws StartError if the thread may run on none of them.
void pinThisThread(const std::vector<int>& cpus);

}  // namespace pyplex::detail
