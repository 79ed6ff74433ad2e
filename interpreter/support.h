// What every part of the bridge uses. All of it needs the GIL.
#pragma once

#include <pybind11/pybind11.h>

#include "interpreter/bridge_abi.h"

namespace pyplex::bridge {

namespace py = pybind11;

/// Takes over a new reference from the C API. Null throws the pending exception.
inline py::object own(PyObject* object) {
  if (object == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

/// Does what `from module import name` does. Unlike py::module_::import it bypasses the calling
/// frame's __import__, which in a torch.package cannot find our modules.
inline py::object helper(const char* module, const char* name) {
  const py::tuple names = py::make_tuple(name);
  return own(PyImport_ImportModuleLevel(module, nullptr, nullptr, names.ptr(), 0)).attr(name);
}

/// In a catch block: makes the C++ exception Python's pending one.
inline void raiseCurrentException() noexcept {
  try {
    throw;
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    // Unlike PyErr_SetString, this accepts text that is not UTF-8.
    PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

}  // namespace pyplex::bridge
