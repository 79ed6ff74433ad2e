#include "interpreter/host_function.h"

#include <memory>

#include "interpreter/values.h"

namespace pyplex::bridge {
namespace {

constexpr const char* kCapsuleName = "pyplex.host_function";

PyplexFunction* functionIn(PyObject* capsule) {
  return static_cast<PyplexFunction*>(PyCapsule_GetPointer(capsule, kCapsuleName));
}

/// Null, with an exception pending, if an argument does not convert.
NodeWriter* writeArguments(PyObject* const* values, Py_ssize_t positional, PyObject* names) {
  try {
    auto writer = std::make_unique<NodeWriter>();
    for (Py_ssize_t i = 0; i < positional; ++i) writer->writeBorrowed(values[i]);
    for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
      writer->write(PyTuple_GET_ITEM(names, i));
      writer->writeBorrowed(values[positional + i]);
    }
    return writer.release();
  } catch (const std::exception&) {
    raiseCurrentException();
    return nullptr;
  }
}

PyObject* readReturn(PyplexReturn* returned) {
  if (returned == nullptr) return PyErr_NoMemory();
  try {
    const std::unique_ptr<PyplexReturn, void (*)(PyplexReturn*)> owner(returned, returned->dispose);
    if (returned->error != nullptr) throw std::runtime_error(returned->error);
    PyplexNode* cursor = returned->nodes;
    return readValue(cursor).release().ptr();
  } catch (const std::exception&) {
    raiseCurrentException();
    return nullptr;
  }
}

// Python ends a daemon thread that asks for the GIL during finalisation by unwinding its stack.
// This frame therefore holds nothing with a destructor, which would run without the GIL.
PyObject* callHost(PyObject* capsule, PyObject* const* values, Py_ssize_t positional,
                   PyObject* names) {
  NodeWriter* writer = writeArguments(values, positional, names);
  if (writer == nullptr) return nullptr;
  const PyplexArguments arguments{
      writer->nodes(), static_cast<std::size_t>(positional),
      names == nullptr ? 0 : static_cast<std::size_t>(PyTuple_GET_SIZE(names))};
  PyplexFunction* function = functionIn(capsule);

  PyThreadState* state = PyEval_SaveThread();
  PyplexReturn* returned = function->call(function, &arguments);
  PyEval_RestoreThread(state);

  delete writer;
  return readReturn(returned);
}

PyMethodDef hostFunctionDefinition = {
    "host_function", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(callHost)),
    METH_FASTCALL | METH_KEYWORDS, "A function of the C++ host."};

}  // namespace

py::object importFunction(PyplexNode& node) {
  const py::object capsule = own(PyCapsule_New(node.function, kCapsuleName, [](PyObject* self) {
    PyplexFunction* function = functionIn(self);
    function->dispose(function);
  }));
  node.function = nullptr;
  return own(PyCFunction_New(&hostFunctionDefinition, capsule.ptr()));
}

}  // namespace pyplex::bridge
