#pragma once

#include <unistd.h>

#include <array>

#include "tests/support/support.h"

namespace pyplex::testing {

/// Gives Python `blocker.block()`: native code that no deadline can interrupt, and that returns
/// after release(). Declare it after the manager, which waits for such calls when it is destroyed.
class Blocker {
 public:
  explicit Blocker(const InterpreterManager& manager) {
    EXPECT_EQ(pipe(release_.data()), 0);
    EXPECT_EQ(pipe(entered_.data()), 0);
    manager.registerModuleSource("blocker", R"(
import ctypes, os
def block():
    os.write()" + std::to_string(entered_[1]) + R"(, b"x")
    ctypes.CDLL(None).read()" + std::to_string(release_[0]) +
                                                R"(, ctypes.create_string_buffer(1), 1)
)");
  }
  Blocker(const Blocker&) = delete;
  Blocker& operator=(const Blocker&) = delete;
  /// The other descriptors stay open, since Python may be using them.
  ~Blocker() { release(); }

  /// Waits until one more thread is in block().
  void awaitEntry() const {
    char byte = 0;
    EXPECT_EQ(read(entered_[0], &byte, 1), 1);
  }
  void release() {
    if (release_[1] >= 0) close(std::exchange(release_[1], -1));
  }

  /// Leaves one interpreter in block() after a deadline. `f` must call block().
  void outlast(const ReplicatedObj& f) const {
    for (bool isRunning = false; !isRunning;) {
      try {
        f({}, {}, CallOptions::withTimeout(300ms));
      } catch (const DeadlineExceeded& error) {
        isRunning = std::string(error.what()).find("running") != std::string::npos;
      }
    }
    awaitEntry();
  }

 private:
  std::array<int, 2> release_{};
  std::array<int, 2> entered_{};
};

/// Options under which a late call soon counts as stuck, and nothing is printed about it.
inline InterpreterOptions impatientOptions(std::size_t interpreters) {
  InterpreterOptions options = optionsFor(interpreters);
  options.gracePeriod = 20ms;
  options.imports = {"ctypes"};
  options.logger = [](const LogRecord&) {};
  return options;
}

}  // namespace pyplex::testing
