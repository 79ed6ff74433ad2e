// The options that mean the same in every subcommand.
#pragma once

#include <pyplex/options.h>

#include "tools/pyplex/command.h"

namespace pyplex::tools {

inline void declarePython(Syntax& syntax, InterpreterOptions& options) {
  syntax.option(
      {"--python", "EXE", "The Python to run (default: $PYPLEX_PYTHON, else the one built for)"},
      options.python);
}

inline void declareComputeThreads(Syntax& syntax, InterpreterOptions& options) {
  syntax.option({"--compute-threads", "N",
                 "Each interpreter's threads for torch (default: cores / interpreters)"},
                options.computeThreads);
}

/// All of the above, and the number of interpreters.
inline void declarePool(Syntax& syntax, InterpreterOptions& options) {
  syntax.option({"-n,--interpreters", "N", "How many interpreters to start"}, options.interpreters);
  declarePython(syntax, options);
  declareComputeThreads(syntax, options);
}

}  // namespace pyplex::tools
