// The CPUs that this process may use.
#pragma once

#include <pyplex/options.h>

#include <string>
#include <vector>

namespace pyplex::detail {

/// The lowest CPU quota, in cores, of the cgroups in `membership` (the text of /proc/self/cgroup)
/// and their parents, under the folder `mount`. Infinity if none has one.
double cgroupCpuQuota(const std::string& membership, const std::string& mount);

/// Throws StartError if the thread may run on none of them.
void pinThisThread(const std::vector<int>& cpus);

}  // namespace pyplex::detail
