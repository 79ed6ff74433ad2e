// pyplex bench: measures a model's throughput, latency and memory.
#include <pyplex/pyplex.h>

#include <cmath>

#include "base/kernel_files.h"
#include "tools/cli/json.h"
#include "tools/cli/model_options.h"
#include "tools/cli/options.h"
#include "tools/commands/commands.h"
#include "tools/support/closed_loop.h"
#include "tools/support/files.h"

namespace pyplex::tools {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr const char* kBenchDetails =
    R"(Each caller is a C++ thread that calls again as soon as its last call returns.
Starting, loading and one warm-up call on each interpreter come before the timing.

Example:
  pyplex bench resnet.pt -n 4 --input image.npy --seconds 10 --json)";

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

/// One line for each entry, with the same names as in the JSON.
std::string asTable(const Value& report) {
  constexpr std::size_t kNameWidth = 18;
  std::string text;
  for (const auto& [key, value] : report.toDict()) {
    const std::string& name = key.toString();
    text += name + std::string(kNameWidth - std::min(name.size(), kNameWidth - 1), ' ');
    if (value.isDict()) {
      const char* separator = "";
      for (const auto& [part, figure] : value.toDict()) {
        text += std::exchange(separator, "  ") + part.toString() + " " + toJson(figure);
      }
    } else {
      text += toJson(value);
    }
    text += '\n';
  }
  return text;
}

class BenchCommand final : public Command {
 public:
  void declare(CLI::App& app) override {
    app.name("bench")
        ->description("Measure a model's throughput, latency and memory")
        ->footer(kBenchDetails);
    model_.declare(app);
    model_.declarePlacement(app);
    addPoolOptions(app, options_);
    addCount(app, "--callers", callers_,
             "How many threads call (default: one for each interpreter)");
    addSeconds(app, "--seconds", seconds_, "How long to measure")->type_name("S");
    app.add_flag("--json", json_, "Print one JSON object, and nothing else, on standard output");
  }

  int run() override {
    if (json_) reserveStandardOutput();
    Inputs inputs = model_.readInputs();
    const std::size_t callers = callers_ > 0 ? callers_ : options_.interpreters;

    options_.imports = {"torch"};
    const Clock::time_point begun = Clock::now();
    const InterpreterManager manager(options_);
    const Clock::time_point started = Clock::now();
    const ReplicatedObj model = model_.load(manager);
    model.preload();
    const Clock::time_point loaded = Clock::now();
    model_.convertInputs(manager, inputs);

    LoadResult load;
    Seconds elapsed{0};
    try {
      model.warmUp(inputs.args, inputs.kwargs);
      const Clock::time_point warm = Clock::now();
      load = runClosedLoop(model, inputs, callers, Seconds(seconds_));
      elapsed = Clock::now() - warm;
    } catch (const Error& error) {
      model_.throwCallError(error, inputs);
    }

    const Value report =
        Value::dict({{"calls_per_second", rounded(load.callsPerSecond)},
                     {"latency_ms", latencyReport(load.latencies)},
                     {"memory_mib", memoryReport()},
                     {"calls", load.latencies.count()},
                     {"seconds", rounded(elapsed.count())},
                     {"interpreters", manager.size()},
                     {"callers", callers},
                     {"compute_threads", manager.options().computeThreads},
                     {"start_seconds", rounded(Seconds(started - begun).count())},
                     {"load_seconds", rounded(Seconds(loaded - started).count())}});
    printResult(json_ ? toJson(report) + "\n" : asTable(report));
    return 0;
  }

 private:
  InterpreterOptions options_;
  ModelOptions model_;
  std::size_t callers_ = 0;
  double seconds_ = 5;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> makeBenchCommand() { return std::make_unique<BenchCommand>(); }

}  // namespace pyplex::tools
