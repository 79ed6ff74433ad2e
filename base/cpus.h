// The CPUs that this process may use.
#pragma once

#include <cstddef>
#include <vector>

namespace pyplex::base {

/// The cores that the affinity mask and the cgroup's quota allow. At least 1.
std::size_t usableCores();

/// Returns false if the thread may run on none of them.
bool pinThisThread(const std::vector<int>& cpus) noexcept;

/// From now on, waking this thread or one that it starts takes the core from no other thread. They
/// keep their share of the time. A thread that has been given another policy keeps it.
void turnOffWakeUpPreemption() noexcept;

}  // namespace pyplex::base
