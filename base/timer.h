// Runs functions at given times, on one thread.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <utility>

#include "base/clock.h"

namespace pyplex::base {

/// Any thread may call it, its own included. The functions must not throw.
class Timer {
 public:
  using Ticket = std::pair<Clock::time_point, std::uint64_t>;

  /// Throws std::system_error if its thread cannot start.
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

}  // namespace pyplex::base
