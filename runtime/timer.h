// Runs functions at given times, on one thread.
#pragma once

#include <pyplex/options.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <utility>

namespace pyplex::detail {

/// `duration` from now, or the far future if that does not fit.
Clock::time_point fromNow(Clock::duration duration);
Clock::time_point fromNow(std::chrono::milliseconds duration);

/// Any thread may call it, its own included. The functions must not throw.
class Timer {
 public:
  using Ticket = std::pair<Clock::time_point, std::uint64_t>;

  Timer();
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { stop(); }

  Ticket schedule(Clock::time_point time, std::function<void()> function);
  /// Does nothing if the function has started.
  void cancel(const Ticket& ticket) noexcept;
  /// Drops what is scheduled, and what will be. Only one thread may call it.
  void stop() noexcept;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
  std::thread thread_;
};

}  // namespace pyplex::detail
