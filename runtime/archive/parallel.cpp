#include "runtime/archive/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace pyplex::archive {
namespace {

std::size_t usableCores() {
  cpu_set_t set;
  // This fails only where there are more cores than the set can hold.
  if (::sched_getaffinity(0, sizeof set, &set) != 0) return kMaxWorkers;
  return CPU_COUNT(&set);
}

}  // namespace

void runJobs(std::size_t jobs, std::uint64_t bytes,
             const std::function<void(std::size_t job, std::size_t worker)>& run) {
  std::atomic<std::size_t> next{0};
  std::mutex mutex;
  std::size_t failedJob = jobs;
  std::exception_ptr failure;

  const auto work = [&](std::size_t worker) {
    for (std::size_t job = next++; job < jobs; job = next++) {
      try {
        run(job, worker);
      } catch (...) {
        next = jobs;
        const std::lock_guard lock(mutex);
        if (job < failedJob) {
          failedJob = job;
          failure = std::current_exception();
        }
      }
    }
  };

  const std::size_t workers =
      std::min<std::size_t>({kMaxWorkers, usableCores(), jobs, 1 + bytes / kJobSize});
  std::vector<std::thread> threads;
  try {
    for (std::size_t worker = 1; worker < workers; ++worker) threads.emplace_back(work, worker);
  } catch (const std::exception&) {
    // The threads that did start, and this one, do all the work.
  }
  work(0);
  for (std::thread& thread : threads) thread.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace pyplex::archive
