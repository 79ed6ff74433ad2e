// Usage: pyplex_worker N [defaults|deadline|SESSIONS]
//
// N threads on N interpreters, as a worker: see benchmarks/workers.py. Each interpreter has one
// compute thread, or with a second argument the default number. With "deadline", N must be 1, and
// every call has a deadline. With a number, each interpreter has that many sessions and threads.
//
// Its further command, "run-pinned", is "run" with each thread holding one interpreter throughout.
// "stream PROMPT" reads one stream from the model's method `stream`, and replies with its items a
// second. "cycle FILE" runs that file in a new interpreter with 2 compute threads, and destroys it.
#include <pyplex/pyplex.h>

#include "benchmarks/programs/commands.h"
#include "tools/support/closed_loop.h"
#include "tools/support/files.h"
#include "tools/support/npy.h"

namespace pyplex::benchmarks {
namespace {

tools::LoadResult runWithDeadlines(const ReplicatedObj& model, const tools::Inputs& inputs,
                                   std::chrono::duration<double> duration) {
  tools::LoadResult result;
  Value& output = result.lastOutputs.emplace_back();
  const Clock::time_point start = Clock::now();
  Clock::time_point now = start;
  double calls = 0;
  do {
    CallOptions options;
    options.deadline = now + std::chrono::minutes(1);
    output = model(inputs.args, inputs.kwargs, options);
    now = Clock::now();
    ++calls;
  } while (now - start < duration);
  result.callsPerSecond = calls / std::chrono::duration<double>(now - start).count();
  return result;
}

void serve(std::size_t interpreters, const std::string& mode) {
  InterpreterOptions options;
  options.interpreters = interpreters;
  if (mode != "defaults" && mode != "deadline") {
    options.computeThreads = 1;
    if (!mode.empty()) options.sessionsPerInterpreter = std::stoul(mode);
  }
  const std::size_t callers = interpreters * options.sessionsPerInterpreter;
  options.imports = {"torch"};
  const InterpreterManager manager(options);
  ReplicatedObj model;
  tools::Inputs inputs;
  tools::LoadResult last;

  const auto load = [&](const std::string& path) {
    model = manager.loadPackage(path).loadModel();
    model.preload();
    return "ok";
  };
  const auto unload = [&](const std::string&) {
    model = {};
    last = {};
    // This waits for each interpreter to free its replica.
    for (const Interpreter& each : manager.allInstances()) {
      each.acquireSession().global("gc", "collect")();
    }
    return "ok";
  };
  const auto warm = [&](const std::string& path) {
    inputs.args = {tools::readNpy(path)};
    model.warmUp(inputs.args);
    return "ok";
  };
  const auto runOn = [&](const std::vector<Interpreter>& pinnedTo) {
    return [&, pinnedTo](const std::string& seconds) {
      const auto duration = toDuration(seconds);
      last = mode == "deadline" ? runWithDeadlines(model, inputs, duration)
                                : tools::runClosedLoop(model, inputs, callers, duration, pinnedTo);
      return std::to_string(last.callsPerSecond);
    };
  };
  const auto save = [&](const std::string& prefix) {
    for (std::size_t i = 0; i < last.lastOutputs.size(); ++i) {
      tools::OutputFile file(prefix + std::to_string(i) + ".npy");
      file.stage(tools::encodeNpy(last.lastOutputs[i]));
      file.commit();
    }
    return "ok";
  };
  const auto stream = [&](const std::string& prompt) {
    const Clock::time_point start = Clock::now();
    ResultStream items = model.method("stream").stream({prompt});
    const auto count = static_cast<double>(std::distance(items.begin(), ResultStream::end()));
    return std::to_string(count / std::chrono::duration<double>(Clock::now() - start).count());
  };
  const auto cycle = [](const std::string& path) {
    InterpreterOptions threaded;
    threaded.computeThreads = 2;
    const InterpreterManager another(threaded);
    another.acquire().exec(tools::readFile(path));
    return "ok";
  };
  serveCommands({{"load", load},
                 {"unload", unload},
                 {"warm", warm},
                 {"run", runOn({})},
                 {"run-pinned", runOn(manager.allInstances())},
                 {"stream", stream},
                 {"cycle", cycle},
                 {"save", save}});
}

}  // namespace
}  // namespace pyplex::benchmarks

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 3) throw pyplex::Error("benchmarks/run starts this program");
  pyplex::benchmarks::serve(std::stoul(argv[1]), argc == 3 ? argv[2] : "");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
