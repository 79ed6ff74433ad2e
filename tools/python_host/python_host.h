// Makes this process stand in for the python command, for a program or for the prompt.
#pragma once

#include <pyplex/manager.h>

#include <cstddef>
#include <string>
#include <vector>

namespace pyplex::tools {

/// The status that _pyplex_main gives after a KeyboardInterrupt that nothing caught.
constexpr int kInterrupted = -1;

/// Starts interpreters that may handle the process's signals, as python does, and calls
/// registerPythonModules. It also sets the process's locale, and ignores SIGPIPE and SIGXFSZ.
InterpreterManager startPythonHost(InterpreterOptions options);

/// Runs the program that `words` name, as python's arguments would, in the first `count`
/// interpreters at once. Returns the exit status.
int runProgram(InterpreterOptions options, const std::vector<std::string>& words,
               std::size_t count);

/// A host function, write(fd, bytes) -> errno. It takes a process-wide lock, so that interpreters'
/// lines do not mix even when they are longer than a pipe's buffer.
Value writeUninterleaved(const Args& args, const Kwargs& kwargs);

/// Lets the manager's interpreters import the _pyplex_*.py files, which are compiled in.
void registerPythonModules(const InterpreterManager& manager);

}  // namespace pyplex::tools
