// The subcommands of pyplex. To add one, write its file on the pattern of run.cpp, declare it here,
// and list it in tools/main.cpp and tools/CMakeLists.txt.
#pragma once

#include "tools/cli/command.h"

namespace pyplex::tools {

std::unique_ptr<Command> makeRunCommand();
std::unique_ptr<Command> makeBenchCommand();
std::unique_ptr<Command> makeOptimizeCommand();
std::unique_ptr<Command> makePythonCommand();
std::unique_ptr<Command> makeInspectCommand();
std::unique_ptr<Command> makeDoctorCommand();
/// Only in a build with PYPLEX_BUILD_SERVER.
std::unique_ptr<Command> makeServeCommand();

}  // namespace pyplex::tools
