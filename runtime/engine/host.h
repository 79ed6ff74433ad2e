// The host is the program that pyplex runs in. This is all that an interpreter may use of it.
#pragma once

#include <pyplex/options.h>

#include <array>
#include <functional>
#include <memory>
#include <mutex>

#include "base/fork_guard.h"
#include "base/usage_gate.h"
#include "interpreter/bridge_abi.h"
#include "runtime/engine/registrations.h"

namespace pyplex::detail {

/// One for each manager, which it may outlive. Any thread may call it.
class Host {
 public:
  using Logger = std::function<void(const LogRecord&)>;

  /// Surrounds a run of the host's code, so that close() can wait for it. It is false after
  /// close(), when that code may have been destroyed or unloaded.
  class Call {
   public:
    explicit Call(Host& host) noexcept : pass_(host.gate_) { ++depth; }
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call() { --depth; }
    explicit operator bool() const noexcept { return static_cast<bool>(pass_); }

   private:
    friend class Host;
    // A signal handler reads it, and so must not have to allocate it.
    [[gnu::tls_model("initial-exec")]] static inline thread_local int depth = 0;
    const base::UsageGate::Pass pass_;
  };

  explicit Host(Logger logger);

  /// Whether this thread is in no Call, of any manager's.
  static bool isOutsideCalls() noexcept { return Call::depth == 0; }

  Registrations& registrations() noexcept { return registrations_; }

  PyplexRegionCounts& regionCounts(std::size_t interpreter) noexcept {
    return regionCounts_[interpreter % regionCounts_.size()];
  }
  PyplexRegionCounts totalRegionCounts() noexcept;

  bool hasLogger() const noexcept { return logger() != nullptr; }
  /// Writes to standard error if there is no logger, or after close().
  void log(const LogRecord& record) noexcept;

  /// A child has none of the manager's threads, and any of its locks may be held for good.
  bool inForkedChild() const noexcept { return fork_.inForkedChild(); }
  /// Throws ShutdownError in a child.
  void requireNoFork() const;

  /// Refuses further Calls, waits for the running ones unless this thread is inside one, and drops
  /// the host's functions. Returns false if it did not see them all end.
  bool close(Clock::time_point deadline) noexcept;

 private:
  /// On a cache line of its own, so that interpreters do not slow each other.
  struct alignas(64) RegionCounts : PyplexRegionCounts {};

  std::shared_ptr<const Logger> logger() const noexcept;

  const base::ForkGuard fork_;
  base::UsageGate gate_;
  Registrations registrations_;
  std::array<RegionCounts, 64> regionCounts_{};
  /// Guards logger_.
  mutable std::mutex mutex_;
  std::shared_ptr<const Logger> logger_;
};

}  // namespace pyplex::detail
