#pragma once

#include <atomic>
#include <cstdint>

namespace pyplex::base {

/// Tells the process that made it from a forked child. A child has only the thread that forked, so
/// it must not wait for another thread, or take a lock that another may have held.
class ForkGuard {
 public:
  bool inForkedChild() const noexcept {
    return depth_ != forkDepth.load(std::memory_order_relaxed);
  }

 private:
  /// How many forks lie between the process that loaded pyplex and this one.
  static std::atomic<std::uint32_t> forkDepth;
  static const int countsForks;

  const std::uint32_t depth_ = forkDepth.load(std::memory_order_relaxed);
};

}  // namespace pyplex::base
