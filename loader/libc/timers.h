#pragma once

#include <sys/time.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "loader/libc/signals.h"
#include "loader/tls/destructor_gate.h"

namespace pyplex::loader::detail {

/// A namespace's own alarm and setitimer. The kernel has one set for the process, and their signals
/// would go to the host. A thread watches these while any of them is running.
class IntervalTimers {
 public:
  IntervalTimers(SignalTable& signals, DestructorGate& gate) : signals_(signals), gate_(gate) {}
  IntervalTimers(const IntervalTimers&) = delete;
  ~IntervalTimers() { stop(); }

  /// setitimer, or getitimer if `value` is null. Returns 0 or an errno value.
  int exchange(int which, const itimerval* value, itimerval* previous) noexcept;

  /// Cancels them all, and waits for the thread.
  void stop() noexcept;

 private:
  using Duration = std::chrono::microseconds;
  struct Timer {
    Duration due{};  // on its own clock, and zero if it is not running
    Duration interval{};
  };

  void watch();

  SignalTable& signals_;
  DestructorGate& gate_;
  std::mutex mutex_;  // guards the rest
  std::condition_variable changed_;
  std::array<Timer, 3> timers_{};
  std::thread thread_;
  bool watching_ = false;
};

}  // namespace pyplex::loader::detail
