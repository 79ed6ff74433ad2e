#pragma once

#include <csignal>
#include <optional>

#include "loader/libc/signal_relay.h"
#include "loader/support/mapping.h"

namespace pyplex::loader::detail {

inline bool hasHandler(const struct sigaction& action) noexcept {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

/// The signal dispositions that a namespace believes it has set. The real ones are the host's,
/// unless it has a relay. Any thread may call it, in a signal handler too.
class SignalTable {
 public:
  explicit SignalTable(bool relayed) : relay_(relayed ? new SignalRelay : nullptr) {}

  /// sigaction. In a child process that the namespace has made, it is the real one.
  int exchange(int number, const struct sigaction* action, struct sigaction* previous) noexcept;

  /// The recorded action, for a signal that is being delivered. That uses up SA_RESETHAND.
  struct sigaction actionToRun(int number) noexcept;

  /// Calls the recorded handler. False if the signal is neither handled nor ignored.
  bool deliver(int number);

  /// Whether the namespace ignores the signal without the kernel knowing. Async-signal-safe.
  bool ignores(int number) const noexcept { return ignored_[number]; }

  bool hasRelay() const noexcept { return relay_ != nullptr; }
  /// Null unless the signal really reaches this namespace.
  const SignalRelay* relayOf(int number) const noexcept;

  /// For the child of the namespace's own fork, which is the namespace's process. It gets the
  /// namespace's handlers, and loses the host's.
  void takeOverProcess() noexcept;
  /// Whether this is a child that the namespace has made, by fork or by vfork.
  bool ownsProcess() const noexcept;
  /// Whether the host keeps the real signals, so that handlers are only recorded. Loaded code then
  /// has timers of its own, and can neither signal the process nor replace it.
  bool signalsAreVirtual() const noexcept { return !relay_ && !ownsProcess(); }

  /// Drops the handlers that lie in code which is about to be unmapped.
  void forget(AddressRange code) noexcept;

 private:
  /// Needs a SignalLock. Without an action, the namespace sees the host's.
  void record(int number, const std::optional<struct sigaction>& action) noexcept;

  SignalRelay* const relay_;
  std::optional<struct sigaction> actions_[NSIG];  // a SignalLock guards them
  std::atomic<bool> ignored_[NSIG] = {};
  bool tookOver_ = false;
};

/// The signals that loaded code has itself blocked on this thread, without those that the host has.
sigset_t signalsBlockedByNamespaces() noexcept;

}  // namespace pyplex::loader::detail
