// Lets a signal handler find the Python frames of its thread.
#pragma once

#include <cstddef>

#include "interpreter/bridge_abi.h"

namespace pyplex::detail {

/// For good, since a Python's threads may outlive its interpreter, and its code stays mapped.
void registerPythonStacks(std::size_t interpreter, const PyplexBridge& bridge);

/// Prints the calling thread's frames in each interpreter where it has any. It takes no lock and
/// allocates nothing, but it faults if Python's memory is damaged.
void printPythonStacks(int fd) noexcept;

}  // namespace pyplex::detail
