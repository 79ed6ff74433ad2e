#pragma once

#include <pyplex/options.h>

namespace pyplex::tools {

/// Runs the interactive prompt on standard input, and returns the exit status.
int runPrompt(InterpreterOptions options);

}  // namespace pyplex::tools
