// The built-in module _pyplex_native: what our Python code cannot do in Python.
#pragma once

#include <Python.h>

namespace pyplex::bridge {

PyObject* initNativeModule();

}  // namespace pyplex::bridge
