// Raising DeadlineExceeded in a call that another thread is running. All of it needs the GIL.
#pragma once

#include "interpreter/bridge_abi.h"

namespace pyplex::bridge {

/// Does nothing if the call is not running, or is importing a module.
void interrupt(PyplexInterruptTarget* target);

/// While it lives, `interrupt` can reach this thread through `target`, which may be null. As it
/// ends, it cancels an exception that Python has not raised yet, so that no later call gets it.
class Interruptible {
 public:
  explicit Interruptible(PyplexInterruptTarget* target) : target_(target) {
    if (target_ != nullptr) begin();
  }
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible() {
    if (target_ != nullptr) end();
  }

 private:
  void begin();
  void end();

  PyplexInterruptTarget* target_;
};

}  // namespace pyplex::bridge
