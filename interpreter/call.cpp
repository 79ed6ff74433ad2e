#include "interpreter/call.h"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "interpreter/interrupt.h"
#include "interpreter/marshal.h"
#include "interpreter/model_settings.h"
#include "interpreter/thread_modes.h"
#include "interpreter/torch_interop.h"

namespace pyplex::bridge {
namespace {

// Goes up in the child of each fork, so that a call can tell when it returns in a child.
int forkDepth = 0;

[[gnu::constructor]] void countForks(int, char**, char**) {
  pthread_atfork(nullptr, nullptr, [] { ++forkDepth; });
}

/// Ends the child of a fork, which would otherwise return to the runtime as a second host.
[[noreturn]] void endChild(bool raised) noexcept {
  try {
    const py::object error = raised ? py::error_already_set().value() : py::none();
    helper("_pyplex.process", "end_child")(error);
  } catch (const std::exception&) {
    // The child exits even if its error cannot be printed.
  }
  _exit(1);
}

py::object findCallable(const PyplexCall& request) {
  py::object target =
      request.target != nullptr
          ? py::reinterpret_borrow<py::object>(static_cast<PyObject*>(request.target))
          : py::module_::import("_pyplex.operations");
  if (request.methodSize == 0) return target;
  PyObject* name =
      PyUnicode_FromStringAndSize(request.method, static_cast<Py_ssize_t>(request.methodSize));
  if (name != nullptr) PyUnicode_InternInPlace(&name);
  return own(PyObject_GetAttr(target.ptr(), own(name).ptr()));
}

py::object invoke(const PyplexCall& request) {
  const PyplexArguments& arguments = request.arguments;
  PyplexNode* cursor = arguments.nodes;
  const py::tuple positional(arguments.positional);
  for (std::size_t i = 0; i < arguments.positional; ++i) {
    PyTuple_SET_ITEM(positional.ptr(), i, readValue(cursor).release().ptr());
  }
  py::object keywords = arguments.keywords == 0 ? py::object() : py::dict();
  for (std::size_t i = 0; i < arguments.keywords; ++i) {
    const py::object name = readValue(cursor);
    if (keywords.contains(name)) {
      PyErr_Format(PyExc_TypeError, "got multiple values for keyword argument %R", name.ptr());
      throw py::error_already_set();
    }
    keywords[name] = readValue(cursor);
  }
  const py::object callable = findCallable(request);

  // Only now may the call be interrupted: reading the arguments may import torch.
  const ModelSettings settings(request.model);
  const GradientMode gradients(request.gradients);
  const ThreadModes modes(request.gradients != PyplexGradients::Unchanged);
  const Interruptible interruptible(request.interruptTarget);
  const int depth = forkDepth;
  PyObject* result = PyObject_Call(callable.ptr(), positional.ptr(), keywords.ptr());
  if (forkDepth != depth) endChild(result == nullptr);
  return own(result);
}

void replyWithPythonError(const py::error_already_set& error, PyplexReceiver receiver) {
  const py::handle traceback = error.trace() ? error.trace().ptr() : Py_None;
  const py::tuple description = helper("_pyplex.errors", "describe")(error.value(), traceback);
  NodeWriter writer;
  for (int i = 1; i <= 3; ++i) writer.write(PyTuple_GET_ITEM(description.ptr(), i));
  const auto status = static_cast<PyplexStatus>(description[0].cast<std::uint32_t>());
  receiver.receive(receiver.context, status, writer.nodes());
}

}  // namespace

void call(const PyplexCall* request, PyplexReceiver receiver) {
  try {
    const py::object result = invoke(*request);
    NodeWriter writer;
    if (request->wantObject) {
      writer.writeReference(result);
    } else {
      writer.write(result);
    }
    receiver.receive(receiver.context, PyplexStatus::Ok, writer.nodes());
  } catch (const std::exception&) {
    replyWithCurrentException(receiver);
  }
}

void replyWithCurrentException(PyplexReceiver receiver) noexcept {
  try {
    throw;
  } catch (const py::error_already_set& error) {
    try {
      replyWithPythonError(error, receiver);
    } catch (const std::exception&) {
      // No Python code can run, for lack of memory or of stack.
      replyWithError(receiver, PyExceptionClass_Name(error.type().ptr()), error.what());
    }
  } catch (const std::bad_alloc&) {
    replyWithError(receiver, "MemoryError", "out of memory");
  } catch (const std::exception& error) {
    replyWithError(receiver, "SystemError", error.what());
  }
}

void replyWithError(PyplexReceiver receiver, const char* type, const char* message) noexcept {
  const std::array texts{type, message, ""};
  std::array<PyplexNode, 3> nodes{};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    nodes[i] = {PyplexKind::String, std::strlen(texts[i]), {}};
    nodes[i].text = texts[i];
  }
  receiver.receive(receiver.context, PyplexStatus::PythonError, nodes.data());
}

}  // namespace pyplex::bridge
