// What Triton's statistics extension reports of one loaded version.
#pragma once

#include <pyplex/options.h>

#include <atomic>
#include <chrono>
#include <cstdint>

namespace pyplex::server {

/// Any thread may add to it or read it.
struct Statistics {
  struct Total {
    void add(Clock::duration time) noexcept {
      ++count;
      nanoseconds += static_cast<std::uint64_t>(std::chrono::nanoseconds(time).count());
    }
    std::atomic<std::uint64_t> count{0};
    std::atomic<std::uint64_t> nanoseconds{0};
  };

  /// When the last request ended, in milliseconds since 1970.
  std::atomic<std::uint64_t> lastInference{0};
  /// The requests that succeeded, or their rows if the model is batched.
  std::atomic<std::uint64_t> inferences{0};
  /// The same requests, or the batches if the model is batched.
  std::atomic<std::uint64_t> executions{0};

  /// Whole requests.
  Total successes, failures;
  /// The parts of those that succeeded.
  Total queued, parsing, running, writing;
};

}  // namespace pyplex::server
