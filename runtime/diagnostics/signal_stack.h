// A thread whose stack has overflowed can run a signal handler only on another stack.
#pragma once

namespace pyplex::detail {

/// Gives this thread a stack for signal handlers until it ends, unless it has one already.
/// Without the memory for one, the thread goes without.
void ensureSignalStack() noexcept;

}  // namespace pyplex::detail
