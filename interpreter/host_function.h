// The host's functions, as Python callables.
#pragma once

#include "interpreter/support.h"

namespace pyplex::bridge {

/// Takes the node's function. Needs the GIL.
py::object importFunction(PyplexNode& node);

}  // namespace pyplex::bridge
