// Waking a sleeping thread takes tens of microseconds, and handing over to a spinning one takes
// less than one. So a thread that expects a quick answer spins for a moment before it sleeps.
#pragma once

#include <algorithm>
#include <chrono>

#include "base/clock.h"

namespace pyplex::base {

/// Spinning is wasted if the answer is slow, or if the thread that gives it has no core. So after
/// each spin in vain, it skips ever more of them. For one thread at a time.
class Spinner {
 public:
  /// Returns whether `isReady` came true. If not, the caller goes on to sleep.
  template <typename Predicate>
  bool spinUntil(Predicate isReady) noexcept {
    if (toSkip_ > 0) {
      --toSkip_;
      return isReady();
    }
    const Clock::time_point end = Clock::now() + kMaxSpin;
    while (!isReady()) {
      relax();
      if (Clock::now() < end) continue;
      toSkip_ = backOff_;
      backOff_ = std::min(2 * backOff_ + 1, kMaxSkipped);
      return false;
    }
    backOff_ /= 2;
    return true;
  }

 private:
  /// Longer than a wake-up, or two threads that have both slept would never get back to spinning.
  static constexpr std::chrono::microseconds kMaxSpin{50};
  static constexpr int kMaxSkipped = 127;

  /// Lets the core's other hardware thread run.
  static void relax() noexcept {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    asm volatile("isb");
#endif
  }

  int toSkip_ = 0;
  int backOff_ = 0;
};

}  // namespace pyplex::base
