#pragma once

#include <csignal>
#include <mutex>
#include <optional>

#include "loader/elf/layout.h"

namespace pyplex::loader::detail {

/// The signal dispositions that a namespace believes it has set. The real ones are the host's.
class SignalTable {
 public:
  explicit SignalTable(std::mutex& mutex) : mutex_(mutex) {}

  /// sigaction. In a child process that the namespace has made, it is the real one.
  int exchange(int number, const struct sigaction* action, struct sigaction* previous) noexcept;

  /// Calls the recorded handler. False if the signal is neither handled nor ignored.
  bool deliver(int number);

  /// For the child of the namespace's own fork, which is the namespace's process.
  void takeOverProcess() noexcept;
  bool ownsProcess() const noexcept;

  /// Drops the handlers that lie in code which is about to be unmapped.
  void forget(AddressRange code) noexcept;

 private:
  std::mutex& mutex_;
  std::optional<struct sigaction> actions_[NSIG];
  bool tookOver_ = false;
};

}  // namespace pyplex::loader::detail
