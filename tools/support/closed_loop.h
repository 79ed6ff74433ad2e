// Load from callers that each make their next call as soon as the last one returns.
#pragma once

#include <pyplex/replicated_obj.h>

#include <chrono>
#include <vector>

#include "tools/support/latency_histogram.h"

namespace pyplex::tools {

struct Inputs {
  Args args;
  Kwargs kwargs;
};

struct LoadResult {
  /// The sum of each caller's own rate, so that waiting for the last caller does not lower it.
  double callsPerSecond = 0;
  LatencyHistogram latencies;
  /// What each caller's last call returned.
  std::vector<Value> lastOutputs;
};

/// Each caller is a thread with its own copy of the input tensors, and makes at least one call.
/// The first error stops them all, and is thrown. If `pinnedTo` is given, caller i holds a session
/// on pinnedTo[i] for the whole run.
LoadResult runClosedLoop(const ReplicatedObj& model, const Inputs& inputs, std::size_t callers,
                         std::chrono::duration<double> duration,
                         const std::vector<Interpreter>& pinnedTo = {});

}  // namespace pyplex::tools
