#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/task_queue.h"

namespace pyplex::server {

/// Writes lines to a descriptor, and never makes its caller wait for whoever reads them.
///
/// Lines for a pipe, a socket or a terminal queue for a thread. O_NONBLOCK cannot replace that
/// thread, because the flag would also apply to every process that shares the descriptor. A regular
/// file has no reader to wait for, so it is written at once, and a crash loses none of its lines.
///
/// Any thread may call it. Never destroy it: its thread may stay in a write for good.
class LineWriter {
 public:
  explicit LineWriter(int fd);

  /// Returns false if the line is dropped at once, as it is when the queue is full.
  bool write(std::string line);
  /// Waits until the lines that are queued have been written, or until the deadline.
  void flush(base::Clock::time_point deadline) const noexcept;
  /// The lines that found the queue full, or that the descriptor refused.
  std::uint64_t dropped() const noexcept { return dropped_; }

 private:
  bool writeNow(const std::string& line) noexcept;

  const int fd_;
  /// Empty for a regular file.
  std::optional<base::TaskThreads> thread_;
  std::atomic<std::size_t> queuedBytes_{0};
  std::atomic<std::uint64_t> dropped_{0};
};

}  // namespace pyplex::server
