// Whose code caused a fatal signal.
#pragma once

#include <ucontext.h>

#include <csignal>
#include <cstdint>

namespace pyplex::loader::detail {

struct Origin {
  /// The innermost code on the stack that is neither glibc's nor the loader's. 0 if it is unknown.
  std::uintptr_t code = 0;
  /// If the thread jumped to `code` and could not run it, where it came from. Otherwise 0.
  std::uintptr_t caller = 0;
  /// Whether glibc was in the middle of work of its own, which may hold any of its locks.
  bool isDeepInGlibc = false;
  bool isStackOverflow = false;
};

/// Finds where glibc and the loader are. Call it before findOrigin, outside a signal handler.
void prepareToFindOrigins();

/// For the signal whose handler is running on this thread.
Origin findOrigin(const siginfo_t& info, const ucontext_t& context) noexcept;

}  // namespace pyplex::loader::detail
