// One run of a model under load, with interpreters that are started for it.
#pragma once

#include <pyplex/options.h>

#include <chrono>

#include "tools/cli/model_options.h"

namespace pyplex::tools {

struct Benchmark {
  const ModelOptions& model;
  Inputs inputs;
  std::chrono::duration<double> duration;
  /// 0 for one for each session.
  std::size_t callers = 0;
};

/// Returns the report of `pyplex bench`.
Value measure(const Benchmark& benchmark, InterpreterOptions options);

/// Returns {"gil_share", "interpreter_mib"}: the share of one caller's time for which the GIL is
/// held, and the private memory of an interpreter that has only imported torch.
Value measureOneSession(const Benchmark& benchmark, InterpreterOptions options);

}  // namespace pyplex::tools
