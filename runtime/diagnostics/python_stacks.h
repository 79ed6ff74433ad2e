#pragma once

namespace pyplex::detail {

/// Prints the calling thread's frames in each interpreter where it has any. It takes no lock and
/// allocates nothing, but it faults if Python's memory is damaged.
void printPythonStacks(int fd) noexcept;

}  // namespace pyplex::detail
