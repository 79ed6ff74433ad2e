// The states of the host in which a manager cannot work.
#pragma once

#include <atomic>
#include <cstdint>

namespace pyplex::detail {

/// Tells the process that made it from a forked child, which has none of the manager's threads.
class HomeProcess {
 public:
  bool wasLeft() const noexcept { return forks_ != forkDepth.load(std::memory_order_relaxed); }
  /// Throws ShutdownError in a child.
  void require() const {
    if (wasLeft()) throwLeft();
  }

  /// How many forks lie between the process that loaded pyplex and this one.
  static inline std::atomic<std::uint32_t> forkDepth{0};

 private:
  [[noreturn]] static void throwLeft();

  const std::uint32_t forks_ = forkDepth.load(std::memory_order_relaxed);
};

/// Throws StartError if glibc is running a library's constructors or destructors on this thread.
/// It holds a lock meanwhile, which the thread that starts an interpreter would wait for.
void requireOutsideDlopen();

}  // namespace pyplex::detail
