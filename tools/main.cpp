// The pyplex command.
#include <pyplex/diagnostics.h>

#include "tools/commands/commands.h"

int main(int argc, char** argv) {
  using namespace pyplex::tools;
  pyplex::installCrashReporter();
  Commands commands;
  for (const auto make : {makeRunCommand, makeBenchCommand, makeOptimizeCommand, makePythonCommand,
                          makeInspectCommand, makeDoctorCommand}) {
    commands.push_back(make());
  }
#ifdef PYPLEX_WITH_SERVER
  commands.push_back(makeServeCommand());
#endif
  return runSubcommand(commands, {argv + 1, argv + argc});
}
