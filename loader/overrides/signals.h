#pragma once

#include <csignal>
#include <mutex>
#include <optional>

#include "loader/elf/layout.h"
#include "loader/overrides/signal_relay.h"

namespace pyplex::loader::detail {

/// The signal dispositions that a namespace believes it has set. The real ones are the host's,
/// unless it has a relay.
class SignalTable {
 public:
  SignalTable(std::mutex& mutex, bool relayed)
      : mutex_(mutex), relay_(relayed ? &SignalRelay::create() : nullptr) {}

  /// sigaction. In a child process that the namespace has made, it is the real one.
  int exchange(int number, const struct sigaction* action, struct sigaction* previous) noexcept;

  /// Calls the recorded handler. False if the signal is neither handled nor ignored.
  bool deliver(int number);

  /// Whether SIGPIPE is recorded as ignored. A signal handler may call it.
  bool ignoresBrokenPipes() const noexcept { return ignoresBrokenPipes_; }

  /// Null unless the signal really reaches this namespace.
  const SignalRelay* relayOf(int number) const noexcept;

  /// For the child of the namespace's own fork, which is the namespace's process.
  void takeOverProcess() noexcept;
  bool ownsProcess() const noexcept;

  /// Drops the handlers that lie in code which is about to be unmapped.
  void forget(AddressRange code) noexcept;

 private:
  std::mutex& mutex_;
  SignalRelay* const relay_;
  std::optional<struct sigaction> actions_[NSIG];
  std::atomic<bool> ignoresBrokenPipes_{false};
  bool tookOver_ = false;
};

}  // namespace pyplex::loader::detail
