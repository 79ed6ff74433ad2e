// Real signals for the namespaces that ask for them (NamespaceOptions::installSignalHandlers).
//
// The process has one handler for each signal, and many namespaces may each want theirs. So the
// process's handler is ours, and it passes a signal on to every namespace that handles it, on that
// namespace's main thread: a system call there then ends early, as the program expects.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <csignal>

namespace pyplex::loader::detail {

/// One namespace's handlers. It is never destroyed. Callers of set() hold a SignalLock.
class SignalRelay {
 public:
  /// The calling thread is the namespace's main thread.
  SignalRelay();

  /// Faults belong to the thread that causes them, and faults.h routes them.
  static bool carries(int number) noexcept;

  /// Whether a disposition of the process is the one that passes signals on.
  static bool isRelayed(const struct sigaction& action) noexcept {
    return action.sa_sigaction == relay;
  }

  /// Makes `action` this namespace's, and updates the process's disposition.
  void set(int number, const struct sigaction& action) noexcept;

  /// Sends a signal to this namespace alone. False if it has no handler or no main thread.
  bool send(int number) const noexcept;

  bool isMainThread() const noexcept;

 private:
  using Handler = void (*)(int, siginfo_t*, void*);

  static void relay(int number, siginfo_t* info, void* context);

  const pid_t mainThread_;
  SignalRelay* next_ = nullptr;
  /// A handler with one parameter is called with three, as the kernel calls it.
  std::array<std::atomic<Handler>, NSIG> handlers_{};
};

}  // namespace pyplex::loader::detail
