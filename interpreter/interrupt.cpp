#include "interpreter/interrupt.h"

#include <mutex>

#include "interpreter/support.h"

namespace pyplex::bridge {
namespace {

// Guards every PyplexInterruptTarget, which the GIL cannot do in a free-threaded Python. No thread
// waits for the GIL while it holds this.
std::mutex interruptMutex;

}  // namespace

void interrupt(PyplexInterruptTarget* target) {
  try {
    const py::object exception = helper("_pyplex.errors", "DeadlineExceeded");
    std::unique_lock lock(interruptMutex);
    const unsigned long thread = target->thread;
    lock.unlock();
    // A module that was left half imported could fail every later call.
    if (helper("_pyplex.errors", "is_importing")(thread).cast<bool>()) return;
    lock.lock();
    if (!target->running || target->thread != thread) return;
    target->interrupted = true;
    PyThreadState_SetAsyncExc(target->thread, exception.ptr());
  } catch (const std::exception&) {
    // The runtime tries again until the call ends.
  }
}

void Interruptible::begin() {
  const std::lock_guard lock(interruptMutex);
  *target_ = {PyThread_get_thread_ident(), true, false};
}

void Interruptible::end() {
  std::unique_lock lock(interruptMutex);
  target_->running = false;
  lock.unlock();
  const PyThreadState* thread = PyThreadState_Get();
  if (!target_->interrupted || thread->async_exc == nullptr) return;
  // Before Python 3.13, only raising the exception clears the flag that announces it, and a flag
  // that stays set slows all later code. So it is raised in a scrap of Python, and discarded.
  PyObject* names = PyDict_New();
  if (names != nullptr) Py_XDECREF(PyRun_String("(lambda: 0)()", Py_eval_input, names, names));
  Py_XDECREF(names);
  PyErr_Clear();
  if (thread->async_exc != nullptr) PyThreadState_SetAsyncExc(target_->thread, nullptr);
}

}  // namespace pyplex::bridge
