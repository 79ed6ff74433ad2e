#include "tools/commands/bench/measurement.h"

#include <pyplex/pyplex.h>

#include <cmath>

#include "base/kernel_files.h"
#include "tools/python_host/python_host.h"

namespace pyplex::tools {
namespace {

using Seconds = std::chrono::duration<double>;

/// To five significant digits, or to a whole number if that has more.
double rounded(double number) {
  constexpr int kDigits = 5;
  if (number <= 0) return 0;
  const double scale = std::pow(10, std::max(kDigits - 1 - std::floor(std::log10(number)), 0.0));
  return std::round(number * scale) / scale;
}

Value latencyReport(const LatencyHistogram& latencies) {
  const auto ms = [](std::chrono::duration<double, std::milli> d) { return rounded(d.count()); };
  return Value::dict({{"mean", ms(latencies.mean())},
                      {"p50", ms(latencies.percentile(50))},
                      {"p90", ms(latencies.percentile(90))},
                      {"p99", ms(latencies.percentile(99))},
                      {"max", ms(latencies.max())}});
}

/// A figure is null where the kernel does not give it, as in some sandboxes.
Value memoryReport() {
  const std::string rollup = base::readKernelFile("/proc/self/smaps_rollup");
  const auto mib = [&](const char* field) {
    const std::optional<std::uint64_t> kib = base::numberAfter(rollup, field);
    return kib ? Value(rounded(static_cast<double>(*kib) / 1024)) : Value();
  };
  return Value::dict({{"pss", mib("Pss:")}, {"private", mib("Anonymous:")}, {"rss", mib("Rss:")}});
}

/// Calls `action` with the inputs, once the model is warm.
template <typename Action>
void withWarmModel(const Benchmark& benchmark, const InterpreterManager& manager,
                   const ReplicatedObj& model, const Action& action) {
  Inputs inputs = benchmark.inputs;
  benchmark.model.convertInputs(manager, inputs);
  try {
    model.warmUp(inputs.args, inputs.kwargs);
    action(inputs);
  } catch (const Error& error) {
    benchmark.model.throwCallError(error, inputs);
  }
}

}  // namespace

Value measure(const Benchmark& benchmark, InterpreterOptions options) {
  const std::size_t sessions = options.sessionsPerInterpreter;
  const std::size_t callers =
      benchmark.callers > 0 ? benchmark.callers : options.interpreters * sessions;
  options.imports = {"torch"};
  const Clock::time_point begun = Clock::now();
  const InterpreterManager manager(std::move(options));
  const Clock::time_point started = Clock::now();
  const ReplicatedObj model = benchmark.model.load(manager);
  model.preload();
  const Clock::time_point loaded = Clock::now();

  LoadResult load;
  Seconds elapsed{0};
  withWarmModel(benchmark, manager, model, [&](const Inputs& inputs) {
    const Clock::time_point warm = Clock::now();
    load = runClosedLoop(model, inputs, callers, benchmark.duration);
    elapsed = Clock::now() - warm;
  });
  return Value::dict({{"calls_per_second", rounded(load.callsPerSecond)},
                      {"latency_ms", latencyReport(load.latencies)},
                      {"memory_mib", memoryReport()},
                      {"calls", load.latencies.count()},
                      {"seconds", rounded(elapsed.count())},
                      {"interpreters", manager.size()},
                      {"sessions", sessions},
                      {"callers", callers},
                      {"compute_threads", manager.options().computeThreads},
                      {"start_seconds", rounded(Seconds(started - begun).count())},
                      {"load_seconds", rounded(Seconds(loaded - started).count())}});
}

Value measureOneSession(const Benchmark& benchmark, InterpreterOptions options) {
  options.interpreters = options.sessionsPerInterpreter = options.computeThreads = 1;
  options.imports = {"torch"};
  const InterpreterManager manager(std::move(options));
  const Value bareMib = memoryReport()["private"];
  registerPythonModules(manager);
  const ReplicatedObj model = benchmark.model.load(manager);
  double share = 0;
  withWarmModel(benchmark, manager, model, [&](const Inputs& inputs) {
    const Obj sampler = manager.acquire().global("_pyplex_gil", "Sampler")();
    runClosedLoop(model, inputs, 1, benchmark.duration);
    const InterpreterSession session = manager.acquire();
    share = sampler.attr("finish")().toValue().toFloat();
  });
  return Value::dict({{"gil_share", rounded(share)}, {"interpreter_mib", bareMib}});
}

}  // namespace pyplex::tools
