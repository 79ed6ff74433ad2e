// Usage: pyplex_worker N. N threads on N interpreters, as a worker: see benchmarks/workers.py.
// Its further command, "run-pinned", is "run" with each thread holding one interpreter throughout.
#include <pyplex/pyplex.h>

#include "benchmarks/programs/commands.h"
#include "tools/support/closed_loop.h"
#include "tools/support/files.h"
#include "tools/support/npy.h"

namespace pyplex::benchmarks {
namespace {

void serve(std::size_t interpreters) {
  InterpreterOptions options;
  options.interpreters = interpreters;
  options.computeThreads = 1;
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
      last = tools::runClosedLoop(model, inputs, interpreters, toDuration(seconds), pinnedTo);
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
  serveCommands({{"load", load},
                 {"unload", unload},
                 {"warm", warm},
                 {"run", runOn({})},
                 {"run-pinned", runOn(manager.allInstances())},
                 {"save", save}});
}

}  // namespace
}  // namespace pyplex::benchmarks

int main(int argc, char** argv) try {
  if (argc != 2) throw pyplex::Error("benchmarks/run starts this program");
  pyplex::benchmarks::serve(std::stoul(argv[1]));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
