#include "interpreter/interrupt.h"

#include <array>
#include <atomic>
#include <utility>

namespace pyplex::bridge {
namespace {

thread_local Interruptible* innermost = nullptr;

bool isInterrupted(PyplexInterruptTarget* target) {
  return target != nullptr && std::atomic_ref(target->interrupted).load();
}

#if PY_VERSION_HEX < 0x030C0000

int trace(PyObject* /*unused*/, PyFrameObject* frame, int event, PyObject* /*argument*/) {
  if (event != PyTrace_LINE && event != PyTrace_OPCODE) return 0;
  if (Interruptible::findInterrupted() == nullptr) {
    PyEval_SetTrace(nullptr, nullptr);
    return 0;
  }
  try {
    helper("_pyplex.interrupts", "on_trace")(py::handle(reinterpret_cast<PyObject*>(frame)),
                                             event == PyTrace_LINE);
    return 0;
  } catch (const std::exception&) {
    raiseCurrentException();
    return -1;
  }
}

/// The trace function removes itself, in the first later call on that thread.
void traceIfRunning(const PyplexInterruptTarget& target) {
  auto* thread = static_cast<PyThreadState*>(target.thread);
  if (thread == nullptr) return;
  if (_PyEval_SetTrace(thread, trace, nullptr) != 0) throw py::error_already_set();
  if (PyFrameObject* frame = PyThreadState_GetFrame(thread)) {
    own(reinterpret_cast<PyObject*>(frame)).attr("f_trace_opcodes") = true;
  }
}

#endif

PyObject* isCancelled(PyObject* /*module*/, PyObject* /*unused*/) {
  return py::bool_(Interruptible::findInterrupted() != nullptr).release().ptr();
}

/// `self` is None, or a capsule of a target whose context is what `retain` returned.
PyObject* isTargetCancelled(PyObject* self, PyObject* /*unused*/) {
  void* target = self == Py_None ? nullptr : PyCapsule_GetPointer(self, nullptr);
  return py::bool_(isInterrupted(static_cast<PyplexInterruptTarget*>(target))).release().ptr();
}

py::object retainedTarget() {
  PyplexInterruptTarget* target = Interruptible::currentTarget();
  if (target == nullptr) return py::none();
  py::object capsule = own(PyCapsule_New(target, nullptr, [](PyObject* self) {
    void* owner = PyCapsule_GetContext(self);
    if (owner == nullptr) return;
    static_cast<PyplexInterruptTarget*>(PyCapsule_GetPointer(self, nullptr))->release(owner);
  }));
  void* owner = target->retain(target);
  if (owner == nullptr) throw std::bad_alloc();
  PyCapsule_SetContext(capsule.ptr(), owner);
  return capsule;
}

PyObject* cancellation(PyObject* /*module*/, PyObject* /*unused*/) {
  static PyMethodDef definition{"is_cancelled", isTargetCancelled, METH_NOARGS, nullptr};
  try {
    return PyCFunction_New(&definition, retainedTarget().ptr());
  } catch (const std::exception&) {
    raiseCurrentException();
    return nullptr;
  }
}

PyObject* interruption(PyObject* /*module*/, PyObject* /*unused*/) {
  try {
    Interruptible* call = Interruptible::findInterrupted();
    return (call != nullptr ? call->interruption() : py::none()).inc_ref().ptr();
  } catch (const std::exception&) {
    raiseCurrentException();
    return nullptr;
  }
}

}  // namespace

bool watchForInterrupt([[maybe_unused]] PyplexInterruptTarget* target, bool isOn) {
  try {
#if PY_VERSION_HEX < 0x030C0000
    if (isOn) traceIfRunning(*target);
#else
    helper("_pyplex.interrupts", "watch")(isOn);
#endif
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

PyMethodDef* interruptFunctions() {
  static std::array functions{PyMethodDef{"is_cancelled", isCancelled, METH_NOARGS, nullptr},
                              PyMethodDef{"cancellation", cancellation, METH_NOARGS, nullptr},
                              PyMethodDef{"interruption", interruption, METH_NOARGS, nullptr},
                              PyMethodDef{}};
  return functions.data();
}

Interruptible* Interruptible::findInterrupted() {
  Interruptible* call = innermost;
  while (call != nullptr && !isInterrupted(call->target_)) call = call->outer_;
  return call;
}

const py::object& Interruptible::interruption() {
  if (!interruption_) interruption_ = helper("_pyplex.interrupts", "Interruption")();
  return interruption_;
}

PyplexInterruptTarget* Interruptible::currentTarget() {
  return innermost != nullptr ? innermost->target_ : nullptr;
}

void Interruptible::begin() {
#if PY_VERSION_HEX < 0x030C0000
  target_->thread = PyThreadState_Get();
  if (isInterrupted(target_)) watchForInterrupt(target_, true);
#endif
  outer_ = std::exchange(innermost, this);
}

void Interruptible::end() {
  innermost = outer_;
#if PY_VERSION_HEX < 0x030C0000
  target_->thread = nullptr;
#endif
}

}  // namespace pyplex::bridge
