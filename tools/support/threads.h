#pragma once

#include <cstddef>
#include <functional>

namespace pyplex::tools {

/// Runs work(0) to work(count - 1) at once, each on a new thread. None begins until all the
/// threads exist. It waits for them all, and then rethrows the exception with the lowest index.
/// base::parallelFor would not do: it runs no more jobs at once than there are cores.
void runOnThreads(std::size_t count, const std::function<void(std::size_t index)>& work);

}  // namespace pyplex::tools
