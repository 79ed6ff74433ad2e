#pragma once

namespace pyplex::loader::detail {

/// Takes and releases each lock that a namespace shares with the rest of the process, as far as
/// those can be reached. So it never returns if a thread has stopped while it held one.
void passThroughSharedLocks() noexcept;

}  // namespace pyplex::loader::detail
