// pyplex bench: measures a model's throughput, latency and memory.
#include <pyplex/pyplex.h>

#include "tools/cli/json.h"
#include "tools/cli/model_options.h"
#include "tools/cli/options.h"
#include "tools/commands/bench/tuning.h"
#include "tools/commands/commands.h"
#include "tools/support/files.h"

namespace pyplex::tools {
namespace {

constexpr const char* kBenchDetails =
    R"(Each caller is a C++ thread that calls again as soon as its last call returns.
Starting, loading and one warm-up call in each session come before the timing.

Examples:
  pyplex bench resnet.pt -n 4 --input image.npy --seconds 10 --json
  pyplex bench resnet.pt --input image.npy --tune --max-memory-mib 4096)";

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
    addSessions(app, options_);
    addCount(app, "--callers", callers_, "How many threads call (default: one for each session)");
    addSeconds(app, "--seconds", seconds_, "How long to measure")->type_name("S");
    app.add_flag("--json", json_, "Print one JSON object, and nothing else, on standard output");
    CLI::Option* tune =
        app.add_flag("--tune", tunes_, "Try each split of the cores, and print the flags to use");
    for (const char* chosen : {"--interpreters", "--sessions", "--compute-threads"}) {
      tune->excludes(chosen);
    }
    addCount(app, "--max-memory-mib", bounds_.memoryMib, "With --tune, the memory to stay within")
        ->needs(tune);
    addSeconds(app, "--max-p99-ms", bounds_.p99Ms, "With --tune, the latency to stay within")
        ->type_name("MS")
        ->needs(tune);
  }

  int run() override {
    if (json_ || tunes_) reserveStandardOutput();
    const Benchmark benchmark{model_, model_.readInputs(), std::chrono::duration<double>(seconds_),
                              callers_};
    const Value report = tunes_ ? tune(benchmark, options_, bounds_) : measure(benchmark, options_);
    printResult(json_ ? toJson(report) + "\n" : tunes_ ? tuningAsText(report) : asTable(report));
    if (tunes_ && report["flags"].isNone())
      throw Error("no split of the cores is within the bounds");
    return 0;
  }

 private:
  InterpreterOptions options_;
  ModelOptions model_;
  std::size_t callers_ = 0;
  double seconds_ = 5;
  bool json_ = false;
  bool tunes_ = false;
  TuningBounds bounds_;
};

}  // namespace

std::unique_ptr<Command> makeBenchCommand() { return std::make_unique<BenchCommand>(); }

}  // namespace pyplex::tools
