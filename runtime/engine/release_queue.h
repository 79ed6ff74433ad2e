// Python references that the host has dropped. Releasing one needs the GIL, and a destructor must
// not wait for that, so they queue here until some thread has the GIL anyway.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "base/fork_guard.h"
#include "interpreter/bridge_abi.h"

namespace pyplex::detail {

/// Any thread may call it. In a forked child it does nothing.
class ReleaseQueue {
 public:
  ReleaseQueue() { items_.reserve(64); }

  /// Returns true if the queue was empty. After close(), or without memory, it leaks the item.
  bool add(PyplexGarbage item) noexcept;
  /// Needs the GIL. Returns true if it released a replica.
  bool flush(const PyplexBridge& bridge) noexcept;
  void close() noexcept;

  bool isEmpty() const noexcept { return isEmpty_.load(); }
  /// How many flushes have found something.
  std::uint64_t flushes() const noexcept { return flushes_.load(std::memory_order_relaxed); }

 private:
  const base::ForkGuard fork_{};
  std::atomic<bool> isEmpty_{true};
  std::atomic<std::uint64_t> flushes_{0};
  /// Guards these two, and writes to the two above.
  std::mutex mutex_;
  std::vector<PyplexGarbage> items_;
  bool isClosed_ = false;
};

}  // namespace pyplex::detail
