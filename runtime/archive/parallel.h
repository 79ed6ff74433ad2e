// Spreads the copying and checking of a large model over a few cores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace pyplex::archive {

inline constexpr std::size_t kMaxWorkers = 8;
/// About how many bytes make one job.
inline constexpr std::uint64_t kJobSize = std::uint64_t{4} << 20;

/// Calls run(job, worker) for each job below `jobs`, where `worker` is below kMaxWorkers and
/// stands for the calling thread. `bytes`, the size of all the work, decides how many threads are
/// worth starting. After a job throws no more start, and the earliest job's exception is rethrown.
void runJobs(std::size_t jobs, std::uint64_t bytes,
             const std::function<void(std::size_t job, std::size_t worker)>& run);

}  // namespace pyplex::archive
