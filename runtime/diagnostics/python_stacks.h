// Lets a signal handler find the Python frames of its thread.
#pragma once

#include <cstddef>

#include "interpreter/bridge_abi.h"

namespace pyplex::detail {

/// Includes one interpreter in printPythonStacks, from attach until detach.
class PythonStackSource {
 public:
  struct Entry;

  void attach(std::size_t interpreter, const PyplexBridge& bridge);
  /// Waits for a report that is running the bridge's code.
  void detach() noexcept;

 private:
  Entry* entry_ = nullptr;
};

/// Prints the calling thread's frames in each interpreter where it has any. It takes no lock and
/// allocates nothing, but it faults if Python's memory is damaged.
void printPythonStacks(int fd) noexcept;

}  // namespace pyplex::detail
