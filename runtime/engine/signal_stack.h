// A thread whose stack has overflowed can run a signal handler only on another stack.
#pragma once

namespace pyplex::detail {

/// Gives this thread a stack for signal handlers until it ends, unless it has one already.
/// Does nothing if there is no memory for one.
void ensureSignalStack() noexcept;

}  // namespace pyplex::detail
