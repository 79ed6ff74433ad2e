#include "base/parallel_for.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/cpus.h"

namespace pyplex::base {

void parallelFor(std::size_t jobs, std::size_t maxWorkers,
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

  const std::size_t workers = std::min({maxWorkers, usableCores(), jobs});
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

}  // namespace pyplex::base
