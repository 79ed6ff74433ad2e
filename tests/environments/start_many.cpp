// Usage: start_many COUNT COMPUTE_THREADS [MODULE]...
//
// Starts that many interpreters, each importing the modules, calls them from many threads, and
// prints what that took as a line of JSON.

#include <pyplex/pyplex.h>

#include <cstdio>
#include <ctime>
#include <future>
#include <string>
#include <vector>

#include "base/resource_limits.h"

namespace {

using pyplex::base::Resources;

constexpr std::size_t kCallers = 32;

// The sum is large enough for torch to spread over its threads.
constexpr const char* kWork = R"(
import os, sys

def work():
    torch = sys.modules.get("torch")
    total = int(torch.ones(200_000).sum()) if torch else sum([1] * 200_000)
    return total + int(os.environ["PYPLEX_INTERPRETER"])
)";

void callEach(const pyplex::InterpreterManager& manager) {
  for (const pyplex::Interpreter& interpreter : manager.allInstances()) {
    const pyplex::Value total = interpreter.acquireSession().global("work", "work")().toValue();
    if (total != pyplex::Value(200'000 + interpreter.index())) throw pyplex::Error("a wrong sum");
  }
}

/// What the process holds once every caller has used every interpreter, while they still live.
Resources afterCalls(const pyplex::InterpreterManager& manager) {
  manager.registerModuleSource("work", kWork);
  std::vector<std::future<void>> callers;
  std::vector<std::promise<void>> called(kCallers);
  std::promise<void> measured;  // After `callers`, so that an exception releases them first.
  const std::shared_future<void> release = measured.get_future().share();
  std::vector<std::future<void>> outcomes;
  for (std::promise<void>& promise : called) {
    outcomes.push_back(promise.get_future());
    callers.push_back(
        std::async(std::launch::async, [&manager, done = std::move(promise), release]() mutable {
          try {
            callEach(manager);
            done.set_value();
          } catch (...) {
            done.set_exception(std::current_exception());
          }
          release.wait();
        }));
  }
  for (std::future<void>& outcome : outcomes) outcome.get();
  return pyplex::base::resourcesInUse();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::fputs("Usage: start_many COUNT COMPUTE_THREADS [MODULE]...\n", stderr);
    return 2;
  }
  pyplex::InterpreterOptions options;
  options.interpreters = std::stoul(argv[1]);
  options.computeThreads = std::stoul(argv[2]);
  options.imports.assign(argv + 3, argv + argc);
  options.shutdownTimeout = std::chrono::minutes(10);

  const Resources before = pyplex::base::resourcesInUse();
  const pyplex::InterpreterManager manager(options);
  const double cpuSeconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  const Resources started = growth(before, pyplex::base::resourcesInUse());
  const Resources busy = growth(before, afterCalls(manager));
  std::printf(R"({"cpu_seconds": %.2f, "mib": %lu, "mappings": %lu, "mappings_after_calls": %lu, )"
              R"("threads": %lu})"
              "\n",
              cpuSeconds, started.memory >> 20U, started.mappings, busy.mappings,
              busy.threads - kCallers);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
