#pragma once

#include <cstddef>
#include <functional>

namespace pyplex::base {

/// Calls run(job, worker) for each job below `jobs`, on this thread and on new ones. `worker`
/// numbers the thread, and is below `maxWorkers`. After a job throws no more start, and the
/// earliest job's exception is rethrown.
void parallelFor(std::size_t jobs, std::size_t maxWorkers,
                 const std::function<void(std::size_t job, std::size_t worker)>& run);

}  // namespace pyplex::base
