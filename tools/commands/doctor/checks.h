// The doctor's checks. Each fills in the report's sections that its comment names, and adds a
// finding for each thing to fix.
#pragma once

#include <pyplex/options.h>

#include "tools/commands/doctor/report.h"

namespace pyplex::tools {

/// "cpu" and "system".
void checkMachine(Report& report);
/// "gpu". It asks NVIDIA's driver itself, so it needs no Python.
void checkGpus(Report& report);
/// "python", "torch", "libraries" and "interpreter_cost". Run it after checkGpus.
void checkPython(Report& report, const InterpreterOptions& options);
/// "limits" and "interpreters_that_fit". Run it after checkPython. `wanted` is how many
/// interpreters must fit, or 0 to warn if there is no room for one on each core.
void checkLimits(Report& report, std::size_t wanted);

}  // namespace pyplex::tools
