// Going on after a namespace has crashed. For the runtime: exported, but not installed.
// crashes/containment.cpp explains how it works.
#pragma once

#include <pyplex/loader.h>

#include <csignal>
#include <functional>
#include <string>

namespace pyplex::loader::detail {

/// None of them may throw.
struct CrashHooks {
  /// Whether the calling thread may be stopped for good. It is called in a signal handler.
  bool (*mayStopThread)() noexcept;
  /// These two run once, on a thread of the loader's. Between them, the namespace's code stops.
  std::function<void(std::string cause)> beforeStop;
  std::function<void()> afterStop;
};

/// From now on, a crash in the namespace's code stops that code, and not the process, where that is
/// safe. Each thread that is in it, or enters it later, never returns. Call it before the first
/// load. Throws std::system_error if the loader's thread cannot start.
[[gnu::visibility("default")]] void containCrashes(Namespace& space, CrashHooks hooks);

/// Call it before release(). Returns false if it is too late: the namespace has crashed.
[[gnu::visibility("default")]] bool stopContainingCrashes(Namespace& space) noexcept;

/// What release() is for a namespace that has stopped. The host must not use its memory again.
[[gnu::visibility("default")]] void discardAfterCrash(Namespace& space) noexcept;

/// `report` then runs in the signal handler of each crash that may be contained, before its code
/// stops. Signals that arrive inside it go to the host's handlers.
[[gnu::visibility("default")]] void setCrashReporter(
    void (*report)(const siginfo_t& info, const void* context) noexcept) noexcept;

}  // namespace pyplex::loader::detail
