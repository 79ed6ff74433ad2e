#pragma once

#include "base/usage_gate.h"

namespace pyplex::loader::detail {

/// Threads end whenever they like, and their thread-local destructors then run a namespace's code,
/// as its timers do. The gate keeps that code from overlapping or following the namespace's static
/// destructors, or the release of its memory. Any thread may call it.
class DestructorGate {
 public:
  /// Calls `code`, unless the gate is closed.
  template <typename Code>
  void run(const Code& code) {
    runInside(allThreads_, code);
  }
  /// The same for a host thread: one that the namespace has not started. Returns false, and does
  /// nothing, while those are paused.
  template <typename Code>
  bool runOnHostThread(const Code& code) {
    return runInside(hostThreads_, [&] { run(code); });
  }

  /// Closes it for ever, and waits for the code that has begun. False if some still runs after a
  /// second, as when it waits for a lock that nobody will release.
  bool close() noexcept { return closeAndWait(allThreads_); }
  void closeAtOnce() noexcept { allThreads_.close(); }
  bool isClosed() const noexcept { return allThreads_.isClosed(); }

  void pauseHostThreads() noexcept { closeAndWait(hostThreads_); }
  void resumeHostThreads() noexcept { hostThreads_.reopen(); }

  void repairAfterFork() noexcept {
    allThreads_.forgetUsers();
    hostThreads_.forgetUsers();
  }

 private:
  // No UsageGate::Pass, because a frame that calls loaded code owns nothing: see unwind_guard.h.
  template <typename Code>
  static bool runInside(base::UsageGate& gate, const Code& code) {
    if (!gate.tryEnter()) return false;
    code();
    gate.leave();
    return true;
  }
  static bool closeAndWait(base::UsageGate& gate) noexcept {
    gate.close();
    return gate.waitUntilEmpty(base::fromNow(std::chrono::seconds(1)));
  }

  base::UsageGate allThreads_;
  base::UsageGate hostThreads_;
};

}  // namespace pyplex::loader::detail
