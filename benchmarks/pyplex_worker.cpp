// Usage: pyplex_worker N. N threads on N interpreters, as a worker: see workers.py.
#include <pyplex/pyplex.h>

#include <iostream>
#include <sstream>
#include <string>

#include "tools/support/closed_loop.h"
#include "tools/support/files.h"
#include "tools/support/npy.h"

namespace pyplex::tools {
namespace {

void serve(std::size_t interpreters) {
  InterpreterOptions options;
  options.interpreters = interpreters;
  options.computeThreads = 1;
  options.imports = {"torch"};
  const InterpreterManager manager(options);
  ReplicatedObj model;
  Inputs inputs;
  LoadResult last;

  printResult("ready\n");
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    const auto nextWord = [&words] {
      std::string word;
      std::getline(words, word, '\t');
      return word;
    };
    const std::string command = nextWord();
    std::string reply = "ok";
    if (command == "load") {
      model = manager.loadPackage(nextWord()).loadModel();
      inputs.args = {readNpy(nextWord())};
      model.warmUp(inputs.args);
    } else if (command == "run") {
      const std::chrono::duration<double> duration(std::stod(nextWord()));
      last = runClosedLoop(model, inputs, interpreters, duration);
      reply = std::to_string(last.callsPerSecond);
    } else if (command == "save") {
      const std::string prefix = nextWord();
      for (std::size_t i = 0; i < last.lastOutputs.size(); ++i) {
        OutputFile file(prefix + std::to_string(i) + ".npy");
        file.stage(encodeNpy(last.lastOutputs[i]));
        file.commit();
      }
    } else {
      throw Error("unknown command " + command);
    }
    printResult(reply + "\n");
  }
}

}  // namespace
}  // namespace pyplex::tools

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw pyplex::Error("benchmarks/run starts this program");
    pyplex::tools::reserveStandardOutput();
    pyplex::tools::serve(std::stoul(argv[1]));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
