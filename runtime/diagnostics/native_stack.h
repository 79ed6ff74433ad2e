// The crashed process's side of helper_protocol.h.
#pragma once

#include <sys/types.h>

#include <array>
#include <climits>

#include "runtime/diagnostics/report_line.h"

namespace pyplex::detail {

/// Only the constructor is unsafe in a signal handler. It keeps nothing on the heap, which the
/// crash may have overwritten. One thread at a time may use it.
class NativeStackPrinter {
 public:
  NativeStackPrinter();

  /// Prints the stack that a signal's `context` describes, or says why it cannot.
  void print(int fd, const void* context) noexcept;
  /// Kills the helper and closes the descriptors. Call it even if print() was left by a jump.
  void cleanUp() noexcept;

 private:
  bool startHelper(int fd, const void* context) noexcept;
  void serveMemory() const noexcept;

  FixedText<PATH_MAX> helper_;
  /// The helper's whole environment, which ends with a null, and the text that it points into.
  std::array<const char*, 16> environment_{};
  std::array<char, 4 * PATH_MAX> variables_{};
  int sockets_[2] = {-1, -1};
  int maps_ = -1;
  pid_t child_ = -1;
};

}  // namespace pyplex::detail
