// The quick path of a compiled region. _pyplex.regions.region explains it, and has the slow path.
#pragma once

#include "interpreter/support.h"

namespace pyplex::bridge {

/// Functions for the module _pyplex_native. _pyplex_native.pyi describes them.
PyMethodDef* regionFunctions();

/// Where this interpreter counts its regions' calls from now on.
void countRegionsIn(PyplexRegionCounts* counts);

}  // namespace pyplex::bridge
