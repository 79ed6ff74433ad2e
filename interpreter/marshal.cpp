#include "interpreter/marshal.h"

#include <memory>

#include "interpreter/dlpack_codes.h"
#include "interpreter/torch_interop.h"

namespace pyplex::bridge {
namespace {

[[noreturn]] void throwConversionError(const std::string& message) {
  PyErr_SetString(helper("_pyplex.errors", "ConversionError").ptr(), message.c_str());
  throw py::error_already_set();
}

/// Throws the pending exception. One of class `expected` becomes a ConversionError.
[[noreturn]] void rethrowAsConversionError(PyObject* expected, const std::string& context) {
  const py::error_already_set error;
  if (!error.matches(expected)) throw py::error_already_set(error);
  throwConversionError(context + ": " + std::string(py::str(error.value())));
}

py::object readString(const PyplexNode& node) {
  PyObject* text = PyUnicode_DecodeUTF8(node.text, static_cast<Py_ssize_t>(node.size), nullptr);
  if (text == nullptr) {
    rethrowAsConversionError(PyExc_UnicodeError,
                             "a string is not UTF-8 (use Value::bytes for binary data)");
  }
  return own(text);
}

template <typename Sequence>
py::object readItems(std::size_t size, PyplexNode*& cursor) {
  Sequence items(size);
  PyObject** slots = PySequence_Fast_ITEMS(items.ptr());
  for (std::size_t i = 0; i < size; ++i) slots[i] = readValue(cursor).release().ptr();
  return items;
}

py::object readDict(std::size_t size, PyplexNode*& cursor) {
  py::dict dict;
  for (std::size_t i = 0; i < size; ++i) {
    const py::object key = readValue(cursor);
    const py::object value = readValue(cursor);
    if (PyDict_SetItem(dict.ptr(), key.ptr(), value.ptr()) != 0) {
      rethrowAsConversionError(PyExc_TypeError, "a dict has a key that Python cannot use");
    }
  }
  return dict;
}

constexpr const char* kFunctionCapsule = "pyplex.host_function";

PyplexFunction* functionIn(PyObject* capsule) {
  return static_cast<PyplexFunction*>(PyCapsule_GetPointer(capsule, kFunctionCapsule));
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

/// Takes the node's function, and wraps it as a Python callable.
py::object importFunction(PyplexNode& node) {
  const py::object capsule = own(PyCapsule_New(node.function, kFunctionCapsule, [](PyObject* self) {
    PyplexFunction* function = functionIn(self);
    function->dispose(function);
  }));
  node.function = nullptr;
  return own(PyCFunction_New(&hostFunctionDefinition, capsule.ptr()));
}

}  // namespace

py::object readValue(PyplexNode*& cursor) {
  PyplexNode& node = *cursor++;
  switch (node.kind) {
    case PyplexKind::None:
      return py::none();
    case PyplexKind::Bool:
      return py::bool_(node.integer != 0);
    case PyplexKind::Int:
      return own(PyLong_FromLongLong(node.integer));
    case PyplexKind::Float:
      return own(PyFloat_FromDouble(node.real));
    case PyplexKind::String:
      return readString(node);
    case PyplexKind::Bytes:
      return own(PyBytes_FromStringAndSize(node.text, static_cast<Py_ssize_t>(node.size)));
    case PyplexKind::Tensor:
      return importTensor(node);
    case PyplexKind::List:
      return readItems<py::list>(node.size, cursor);
    case PyplexKind::Tuple:
      return readItems<py::tuple>(node.size, cursor);
    case PyplexKind::NamedTuple:
      return helper("_pyplex.convert.objects",
                    "named_tuple")(readItems<py::tuple>(2 * node.size, cursor));
    case PyplexKind::Dict:
      return readDict(node.size, cursor);
    case PyplexKind::Object:
      return py::reinterpret_borrow<py::object>(static_cast<PyObject*>(node.object));
    case PyplexKind::Function:
      return importFunction(node);
  }
  throwConversionError("the runtime sent a value of an unknown kind");
}

NodeWriter::~NodeWriter() {
  for (const PyplexNode& node : nodes_) {
    if (node.kind == PyplexKind::Tensor) dlpack::destroy(node.tensor);
    if (node.kind == PyplexKind::Object) Py_XDECREF(static_cast<PyObject*>(node.object));
  }
}

PyplexNode& NodeWriter::add(PyplexKind kind, Py_ssize_t size) {
  return nodes_.emplace_back(PyplexNode{kind, static_cast<std::size_t>(size), {}});
}

py::handle NodeWriter::keep(py::object object) { return kept_.emplace_back(std::move(object)); }

void NodeWriter::writeReference(py::handle object) {
  PyplexNode& node = add(PyplexKind::Object);
  node.object = object.inc_ref().ptr();
}

void NodeWriter::write(py::handle object, int depth, bool shared) {
  if (writeScalar(object)) return;
  if (depth >= kPyplexMaxDepth) {
    throwConversionError("a value contains itself, or is nested more than " +
                         std::to_string(kPyplexMaxDepth) + " deep");
  }
  PyObject* raw = object.ptr();
  shared = shared || Py_REFCNT(raw) > 1;
  // Converting an item may run Python code, so a container that can change is copied first.
  if (PyTuple_CheckExact(raw)) {
    writeItems(PyplexKind::Tuple, object, depth, shared);
  } else if (PyList_CheckExact(raw)) {
    writeItems(PyplexKind::List, keep(own(PyList_AsTuple(raw))), depth, true);
  } else if (PyDict_CheckExact(raw)) {
    writePairs(PyplexKind::Dict, keep(own(PyDict_Items(raw))), depth);
  } else {
    writeOther(object, depth, shared);
  }
}

bool NodeWriter::writeScalar(py::handle object) {
  PyObject* raw = object.ptr();
  if (raw == Py_None) {
    add(PyplexKind::None);
  } else if (PyBool_Check(raw)) {
    add(PyplexKind::Bool).integer = raw == Py_True ? 1 : 0;
  } else if (PyLong_Check(raw)) {
    int overflow = 0;
    add(PyplexKind::Int).integer = PyLong_AsLongLongAndOverflow(raw, &overflow);
    if (overflow != 0) throwConversionError("an int does not fit in 64 bits");
  } else if (PyFloat_Check(raw)) {
    add(PyplexKind::Float).real = PyFloat_AS_DOUBLE(raw);
  } else if (PyUnicode_Check(raw)) {
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(raw, &size);
    if (text == nullptr) rethrowAsConversionError(PyExc_UnicodeError, "a str has no UTF-8 form");
    add(PyplexKind::String, size).text = text;
  } else if (PyBytes_Check(raw)) {
    add(PyplexKind::Bytes, PyBytes_GET_SIZE(raw)).text = PyBytes_AS_STRING(raw);
  } else {
    return false;
  }
  return true;
}

void NodeWriter::writeItems(PyplexKind kind, py::handle tuple, int depth, bool shared) {
  const Py_ssize_t size = PyTuple_GET_SIZE(tuple.ptr());
  add(kind, size);
  for (Py_ssize_t i = 0; i < size; ++i) write(PyTuple_GET_ITEM(tuple.ptr(), i), depth + 1, shared);
}

void NodeWriter::writePairs(PyplexKind kind, py::handle pairs, int depth) {
  const Py_ssize_t size = PyList_GET_SIZE(pairs.ptr());
  add(kind, size);
  for (Py_ssize_t i = 0; i < size; ++i) {
    PyObject* pair = PyList_GET_ITEM(pairs.ptr(), i);
    write(PyTuple_GET_ITEM(pair, 0), depth + 1, true);
    write(PyTuple_GET_ITEM(pair, 1), depth + 1, true);
  }
}

void NodeWriter::writeOther(py::handle object, int depth, bool shared) {
  // Adding a node can throw, so it is added before there is an exported tensor to leak.
  PyplexNode& node = add(PyplexKind::Tensor);
  node.tensor = tryExportTensor(object, shared);
  if (node.tensor != nullptr) return;

  const py::handle simple = keep(helper("_pyplex.convert.objects", "simplify")(object));
  const std::string form = py::str(PyTuple_GET_ITEM(simple.ptr(), 0));
  const py::handle payload = PyTuple_GET_ITEM(simple.ptr(), 1);
  if (form == "tensor") {
    const auto [capsule, code, bits] = payload.cast<std::tuple<py::object, int, int>>();
    node.tensor = takeFromCapsule(capsule);
    node.tensor->dl_tensor.dtype = {static_cast<std::uint8_t>(code),
                                    static_cast<std::uint8_t>(bits), 1};
    return;
  }
  nodes_.pop_back();
  if (form == "fields") {
    writePairs(PyplexKind::NamedTuple, payload, depth);
  } else {
    // Unwrapping a value counts as a level of nesting, since a 0-d array can hold itself.
    write(payload, form == "container" ? depth : depth + 1, true);
  }
}

}  // namespace pyplex::bridge
