#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <ctime>

#include "base/clock.h"

namespace pyplex::base {

/// Counts the users of something, so that its owner can shut new ones out and wait for the rest.
/// It takes no lock and allocates nothing, so any thread may call it, even one that is ending.
class UsageGate {
 public:
  /// Is inside the gate while it lives, unless the gate was closed.
  class Pass {
   public:
    explicit Pass(UsageGate& gate) noexcept : gate_(gate.tryEnter() ? &gate : nullptr) {}
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() {
      if (gate_ != nullptr) gate_->leave();
    }
    explicit operator bool() const noexcept { return gate_ != nullptr; }

   private:
    UsageGate* const gate_;
  };

  /// Fails if the gate is closed.
  bool tryEnter() noexcept {
    return enterIf([](std::int32_t state) { return (state & kClosed) == 0; });
  }
  /// For work that a user inside is waiting for. Fails only if the gate is closed and empty.
  bool tryJoin() noexcept {
    return enterIf([](std::int32_t state) { return state != kClosed; });
  }
  void leave() noexcept {
    if (state_.fetch_sub(kOneUser) != kOneUser + kClosed) return;
    syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, INT32_MAX, nullptr, nullptr, 0);
  }

  void close() noexcept { state_.fetch_or(kClosed); }
  void reopen() noexcept { state_.fetch_and(~kClosed); }
  bool isClosed() const noexcept { return (state_.load() & kClosed) != 0; }

  /// For a closed gate. Returns false if a user is still inside at the deadline.
  bool waitUntilEmpty(Clock::time_point deadline = Clock::time_point::max()) noexcept {
    for (std::int32_t state = 0; (state = state_.load()) >= kOneUser;) {
      const Clock::time_point now = Clock::now();
      if (now >= deadline) return false;
      const std::int64_t left = std::chrono::nanoseconds(deadline - now).count();
      const timespec timeout{left / 1'000'000'000, left % 1'000'000'000};
      syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, state, &timeout, nullptr, 0);
    }
    return true;
  }

  /// For the child of a fork, where the threads that were inside do not exist.
  void forgetUsers() noexcept { state_.fetch_and(kClosed); }

 private:
  static constexpr std::int32_t kClosed = 1;
  static constexpr std::int32_t kOneUser = 2;

  template <typename Predicate>
  bool enterIf(Predicate admits) noexcept {
    std::int32_t state = state_.load();
    while (admits(state)) {
      if (state_.compare_exchange_weak(state, state + kOneUser)) return true;
    }
    return false;
  }

  std::atomic<std::int32_t> state_{0};
};

}  // namespace pyplex::base
