// The crashed process's side of helper_protocol.h.
#pragma once

#include <sys/types.h>

#include <string>

namespace pyplex::detail {

/// Only the constructor is unsafe in a signal handler. One thread at a time may use it.
class NativeStackPrinter {
 public:
  NativeStackPrinter();

  /// Prints the stack that a signal's `context` describes, or says why it cannot.
  void print(int fd, const void* context) noexcept;
  /// Call it after print(), also if that was left by a jump.
  void cleanUp() noexcept;

 private:
  bool startHelper(int fd, const void* context) noexcept;
  void serveMemory() const noexcept;

  std::string helper_;
  /// The helper's whole environment. It must neither preload anything nor ask a debuginfod server.
  std::string libraryPath_;
  int sockets_[2] = {-1, -1};
  int maps_ = -1;
  pid_t child_ = -1;
};

}  // namespace pyplex::detail
