// pyplex bench: measures a model's throughput, latency and memory.
#include <pyplex/pyplex.h>

#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "tools/pyplex/command.h"
#include "tools/pyplex/interpreter_options.h"
#include "tools/pyplex/model_options.h"
#include "tools/support/closed_loop.h"
#include "tools/support/files.h"

namespace pyplex::tools {
namespace {

using Json = nlohmann::ordered_json;
using Seconds = std::chrono::duration<double>;

constexpr const char* kBenchDetails =
    R"(Each caller is a C++ thread that calls again as soon as its last call returns.
Starting, loading and one warm-up call on each interpreter come before the timing.

Example:
  pyplex bench resnet.pt -n 4 --input image.npy --seconds 10 --json)";

/// Drops the digits that are only noise.
double rounded(double number) {
  constexpr int kDigits = 5;
  if (number <= 0) return 0;
  const double scale = std::pow(10, std::max(kDigits - 1 - std::floor(std::log10(number)), 0.0));
  return std::round(number * scale) / scale;
}

Json latencyReport(const LatencyHistogram& latencies) {
  const auto ms = [](std::chrono::duration<double, std::milli> d) { return rounded(d.count()); };
  return {{"mean", ms(latencies.mean())},
          {"p50", ms(latencies.percentile(50))},
          {"p90", ms(latencies.percentile(90))},
          {"p99", ms(latencies.percentile(99))},
          {"max", ms(latencies.max())}};
}

/// A figure is null where the kernel does not give it, as in some sandboxes.
Json memoryReport() {
  std::string rollup;
  try {
    rollup = readFile("/proc/self/smaps_rollup");
  } catch (const Error&) {
    rollup.clear();
  }
  const auto mib = [&](const std::string& field) -> Json {
    const std::string label = "\n" + field + ":";
    const std::size_t at = rollup.find(label);
    if (at == std::string::npos) return nullptr;
    return rounded(std::strtod(rollup.c_str() + at + label.size(), nullptr) / 1024);
  };
  return {{"pss", mib("Pss")}, {"private", mib("Anonymous")}, {"rss", mib("Rss")}};
}

/// One line for each entry, with the same names as in the JSON.
std::string asText(const Json& report) {
  constexpr std::size_t kNameWidth = 18;
  std::string text;
  for (const auto& [name, value] : report.items()) {
    text += name + std::string(kNameWidth - std::min(name.size(), kNameWidth - 1), ' ');
    if (value.is_object()) {
      const char* separator = "";
      for (const auto& [part, figure] : value.items()) {
        text += std::exchange(separator, "  ") + part + " " + figure.dump();
      }
    } else {
      text += value.dump();
    }
    text += '\n';
  }
  return text;
}

class BenchCommand final : public Command {
 public:
  void declare(Syntax& syntax) override {
    syntax.describe("bench", "Measure a model's throughput, latency and memory", kBenchDetails);
    model_.declare(syntax);
    declarePool(syntax, options_);
    syntax.option({"--callers", "N", "How many threads call (default: one for each interpreter)"},
                  callers_);
    syntax.option({"--seconds", "S", "How long to measure"}, seconds_);
    syntax.flag("--json", "Print one JSON object, and nothing else, on standard output", json_);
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

    const Json report = {{"calls_per_second", rounded(load.callsPerSecond)},
                         {"latency_ms", latencyReport(load.latencies)},
                         {"memory_mib", memoryReport()},
                         {"calls", load.latencies.count()},
                         {"seconds", rounded(elapsed.count())},
                         {"interpreters", manager.size()},
                         {"callers", callers},
                         {"compute_threads", manager.options().computeThreads},
                         {"start_seconds", rounded(Seconds(started - begun).count())},
                         {"load_seconds", rounded(Seconds(loaded - started).count())}};
    printResult(json_ ? report.dump() + "\n" : asText(report));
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
