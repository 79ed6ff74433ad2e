// Makes one call fail. This program's own definitions come before glibc's and libstdc++'s, for the
// host's libraries and for every namespace.
#pragma once

#include <functional>

namespace pyplex::testing {

enum class Fault {
  /// The host's operator new; each namespace has its own. Only the first call with each call stack
  /// counts, so that a loop of a thousand turns is not a thousand cases.
  Allocation,
  /// mmap and mprotect.
  Mapping,
  /// open and memfd_create.
  Open,
  ThreadStart,
};

/// Runs `body` while the `nth` such call from now, on any thread, fails. 0 means none.
/// Returns how many calls there were.
int whileFailing(Fault fault, int nth, const std::function<void()>& body) noexcept;

}  // namespace pyplex::testing
