#include "tools/commands/bench/tuning.h"

#include <fcntl.h>
#include <pyplex/pyplex.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <iomanip>
#include <sstream>

#include "base/file_descriptor.h"
#include "tools/cli/json.h"
#include "tools/support/files.h"

namespace pyplex::tools {
namespace {

struct Split {
  std::size_t interpreters, sessions, threads;

  std::string flags() const {
    return "-n " + std::to_string(interpreters) + " --sessions " + std::to_string(sessions) +
           " --compute-threads " + std::to_string(threads);
  }
};

/// 1, 2, 4 and so on, and `last`.
std::vector<std::size_t> doublingsUpTo(std::size_t last) {
  std::vector<std::size_t> counts;
  for (std::size_t count = 1; count < last; count *= 2) counts.push_back(count);
  counts.push_back(last);
  return counts;
}

/// For each number of threads, the splits with fewer interpreters come first.
std::vector<Split> splitsOf(std::size_t cores) {
  std::vector<Split> splits;
  for (const std::size_t threads : doublingsUpTo(cores)) {
    const std::size_t workers = cores / threads;
    for (const std::size_t interpreters : doublingsUpTo(workers)) {
      splits.push_back({interpreters, (workers + interpreters - 1) / interpreters, threads});
    }
  }
  return splits;
}

/// So that one run's memory does not count towards the next, and running out of it ends only that
/// run. Throws Error with what the child threw, or with how it ended.
Value inChildProcess(const std::function<Value()>& work) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throwSystemError("cannot make a pipe");
  const base::FileDescriptor reading(ends[0]);
  base::FileDescriptor writing(ends[1]);
  const pid_t child = fork();
  if (child < 0) throwSystemError("cannot start a process");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Value outcome;
    try {
      outcome = work();
    } catch (const std::exception& error) {
      outcome = std::string(error.what());
    }
    std::fflush(nullptr);
    _exit(writeAll(writing.get(), toJson(outcome)));
  }
  writing = {};
  const std::string json = readFile("/proc/self/fd/" + std::to_string(reading.get()));
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  if (WIFSIGNALED(status))
    throw Error(std::string("the run ended: ") + strsignal(WTERMSIG(status)));
  if (json.empty())
    throw Error("the run exited with status " + std::to_string(WEXITSTATUS(status)));
  const Value outcome = fromJson(json);
  if (outcome.isString()) throw Error(outcome.toString());
  return outcome;
}

struct Trial {
  Split split;
  /// None if it did not run.
  Value report{};
  /// Why it cannot be chosen. Empty if it can.
  std::string obstacle{};

  double rate() const { return report["calls_per_second"].toFloat(); }
  double mib() const { return numberOrZero(report["memory_mib"]["pss"]); }
  static double numberOrZero(const Value& value) { return value.isNone() ? 0 : value.toFloat(); }
};

/// `leastMib` is what the split is known to need.
Trial attempt(const Benchmark& benchmark, InterpreterOptions options, Split split,
              TuningBounds bounds, double leastMib) {
  constexpr const char* kTooLarge = "over --max-memory-mib";
  const auto isTooLarge = [&](double mib) {
    return bounds.memoryMib != 0 && mib > static_cast<double>(bounds.memoryMib);
  };
  if (isTooLarge(leastMib)) return {split, {}, kTooLarge};
  std::fprintf(stderr, "Trying %s\n", split.flags().c_str());
  options.interpreters = split.interpreters;
  options.sessionsPerInterpreter = split.sessions;
  options.computeThreads = split.threads;
  Trial trial{split};
  try {
    trial.report = inChildProcess([&] { return measure(benchmark, options); });
  } catch (const Error& error) {
    return {split, {}, error.summary()};
  }
  if (bounds.p99Ms > 0 && trial.report["latency_ms"]["p99"].toFloat() > bounds.p99Ms) {
    trial.obstacle = "over --max-p99-ms";
  }
  if (isTooLarge(trial.mib())) trial.obstacle = kTooLarge;
  return trial;
}

/// The smallest of those that are as fast as the fastest, within the noise.
const Trial* bestOf(const std::vector<Trial>& trials) {
  constexpr double kAsFast = 0.97;
  double fastest = 0;
  for (const Trial& trial : trials) {
    if (trial.obstacle.empty()) fastest = std::max(fastest, trial.rate());
  }
  const Trial* best = nullptr;
  for (const Trial& trial : trials) {
    if (!trial.obstacle.empty() || trial.rate() < kAsFast * fastest) continue;
    if (best == nullptr || trial.mib() < best->mib()) best = &trial;
  }
  return best;
}

Value describe(const Trial& trial) {
  const auto field = [&](const char* name) {
    return trial.report.isNone() ? Value() : trial.report[name];
  };
  return Value::dict({{"interpreters", trial.split.interpreters},
                      {"sessions", trial.split.sessions},
                      {"compute_threads", trial.split.threads},
                      {"calls_per_second", field("calls_per_second")},
                      {"latency_ms", field("latency_ms")},
                      {"memory_mib", field("memory_mib")},
                      {"excluded", trial.obstacle.empty() ? Value() : Value(trial.obstacle)}});
}

}  // namespace

Value tune(const Benchmark& benchmark, const InterpreterOptions& options, TuningBounds bounds) {
  std::fputs("Measuring one session\n", stderr);
  const Value alone = inChildProcess([&] { return measureOneSession(benchmark, options); });
  const double eachMib = Trial::numberOrZero(alone["interpreter_mib"]);
  std::vector<Trial> trials;
  Value::Items rows;
  for (const Split split : splitsOf(usableCores())) {
    const double leastMib = eachMib * static_cast<double>(split.interpreters);
    rows.push_back(
        describe(trials.emplace_back(attempt(benchmark, options, split, bounds, leastMib))));
  }
  const Trial* best = bestOf(trials);
  return Value::dict({{"cores", usableCores()},
                      {"gil_share", alone["gil_share"]},
                      {"splits", Value::list(std::move(rows))},
                      {"flags", best != nullptr ? Value(best->split.flags()) : Value()}});
}

std::string tuningAsText(const Value& report) {
  std::ostringstream text;
  text << "interpreters  sessions  threads    calls/s     p50 ms     p99 ms    MiB\n" << std::fixed;
  for (const Value& row : report["splits"].toList()) {
    text << std::setw(12) << row["interpreters"].toInt() << std::setw(10) << row["sessions"].toInt()
         << std::setw(9) << row["compute_threads"].toInt();
    if (const Value latency = row["latency_ms"]; !latency.isNone()) {
      text << std::setprecision(1) << std::setw(11) << row["calls_per_second"].toFloat()
           << std::setprecision(3) << std::setw(11) << latency["p50"].toFloat() << std::setw(11)
           << latency["p99"].toFloat() << std::setprecision(0) << std::setw(7)
           << Trial::numberOrZero(row["memory_mib"]["pss"]);
    } else {
      text << "  not measured:";
    }
    text << (row["excluded"].isNone() ? "" : "  " + row["excluded"].toString()) << '\n';
  }
  const double share = report["gil_share"].toFloat();
  text << "\nA call holds the GIL for " << std::setprecision(1) << 100 * share << "% of its time";
  if (share > 0) text << ", so one interpreter can keep at most " << 1 / share << " cores busy";
  text << ".\n";
  if (!report["flags"].isNone()) text << "Use: " << report["flags"].toString() << '\n';
  return text.str();
}

}  // namespace pyplex::tools
