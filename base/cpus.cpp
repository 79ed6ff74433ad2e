#include "base/cpus.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/cgroup.h"

namespace pyplex::base {

/// Room for the kernel's largest configuration, 8,192 CPUs. One cpu_set_t holds 1,024.
using CpuMask = std::array<cpu_set_t, 8>;

std::size_t usableCores() {
  CpuMask mask{};
  const bool known = sched_getaffinity(0, sizeof mask, mask.data()) == 0;
  const double cores = known ? CPU_COUNT_S(sizeof mask, mask.data()) : 1;
  return static_cast<std::size_t>(std::max(1.0, std::min(cores, std::floor(cgroupCpuQuota()))));
}

bool pinThisThread(const std::vector<int>& cpus) noexcept {
  CpuMask mask{};
  for (const int cpu : cpus) CPU_SET_S(static_cast<std::size_t>(cpu), sizeof mask, mask.data());
  return sched_setaffinity(0, sizeof mask, mask.data()) == 0;
}

void turnOffWakeUpPreemption() noexcept {
  const sched_param noPriority{};
  // It only affects speed, so a sandbox may refuse it.
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &noPriority);
}

}  // namespace pyplex::base
