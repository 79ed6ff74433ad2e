// pyplex bench --tune: finds how to split the cores among interpreters, sessions and threads.
#pragma once

#include <string>

#include "tools/commands/bench/measurement.h"

namespace pyplex::tools {

/// 0 is no bound.
struct TuningBounds {
  std::size_t memoryMib = 0;
  double p99Ms = 0;
};

/// Returns the report, whose "flags" is None if no split is within the bounds. Each split runs in a
/// child process, so this process must have started no interpreter.
Value tune(const Benchmark& benchmark, const InterpreterOptions& options, TuningBounds bounds);

std::string tuningAsText(const Value& report);

}  // namespace pyplex::tools
