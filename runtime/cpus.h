#pragma once

#include <pyplex/errors.h>

#include <string>
#include <vector>

#include "base/cpus.h"

namespace pyplex::detail {

/// Throws StartError if the thread may run on none of them.
inline void pinThisThread(const std::vector<int>& cpus) {
  if (base::pinThisThread(cpus)) return;
  std::string listed;
  for (const int cpu : cpus) listed += (listed.empty() ? "" : ", ") + std::to_string(cpu);
  throw StartError("cpuSets names the CPUs {" + listed + "}, and the process may use none");
}

}  // namespace pyplex::detail
