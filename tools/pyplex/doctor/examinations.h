// Each of these fills in sections of the report, and adds what there is to fix.
#pragma once

#include <pyplex/options.h>

#include "tools/pyplex/doctor/report.h"

namespace pyplex::tools {

/// "cpu" and "system".
void examineMachine(Report& report);
/// "gpu". It asks NVIDIA's driver itself, so it needs no Python.
void examineGpus(Report& report);
/// "python", "torch", "libraries" and "interpreter_cost". It comes after the GPUs.
void examinePython(Report& report, const InterpreterOptions& options);
/// "limits" and "interpreters_that_fit". It comes after the Python.
void examineLimits(Report& report, std::size_t wanted);

}  // namespace pyplex::tools
