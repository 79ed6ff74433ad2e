#pragma once

#include <sys/time.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace pyplex::loader::detail {

/// A namespace's own alarm and setitimer. The kernel has one set for the process, and their signals
/// would go to the host. A thread watches these while any of them is running.
class IntervalTimers {
 public:
  /// Gets the signal of a timer that has expired. The timer stops if it returns false.
  using Deliver = std::function<bool(int number)>;

  IntervalTimers() = default;
  IntervalTimers(const IntervalTimers&) = delete;
  IntervalTimers& operator=(const IntervalTimers&) = delete;
  ~IntervalTimers() { stop(); }

  /// setitimer, or getitimer if `value` is null. Returns 0 or an errno value.
  int exchange(int which, const itimerval* value, itimerval* previous, Deliver deliver) noexcept;

  /// Cancels them all, and waits for the thread.
  void stop() noexcept;

 private:
  using Duration = std::chrono::microseconds;
  struct Timer {
    Duration due{};  // on its own clock, and zero if it is not running
    Duration interval{};
  };

  void watch(const Deliver& deliver);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::array<Timer, 3> timers_{};
  std::thread thread_;
  bool watching_ = false;
};

}  // namespace pyplex::loader::detail
