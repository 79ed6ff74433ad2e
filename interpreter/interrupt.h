// Stopping a call that another thread is running. python/_pyplex/interrupts.py chooses the place.
// All of it needs the GIL.
#pragma once

#include "interpreter/support.h"

namespace pyplex::bridge {

/// See PyplexBridge.
bool watchForInterrupt(PyplexInterruptTarget* target, bool isOn);

/// is_cancelled, cancellation and interruption, which _pyplex_native.pyi describes.
PyMethodDef* interruptFunctions();

/// While it lives, this thread runs the call of `target`, which may be null. They nest when a host
/// function calls back into Python, and giving up the outer call interrupts the inner one too.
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

  /// The innermost of this thread's calls that has been given up, or null.
  static Interruptible* findInterrupted();
  /// Its _pyplex.interrupts.Interruption.
  const py::object& interruption();
  /// The target of this thread's innermost call, or null.
  static PyplexInterruptTarget* currentTarget();

 private:
  void begin();
  void end();

  PyplexInterruptTarget* target_;
  Interruptible* outer_ = nullptr;
  py::object interruption_;
};

}  // namespace pyplex::bridge
