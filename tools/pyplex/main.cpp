#include "tools/pyplex/command.h"

int main(int argc, char** argv) {
  using namespace pyplex::tools;
  Commands commands;
  for (const auto make : {makeRunCommand, makeBenchCommand, makePythonCommand}) {
    commands.push_back(make());
  }
  return runCommandLine(commands, {argv + 1, argv + argc});
}
