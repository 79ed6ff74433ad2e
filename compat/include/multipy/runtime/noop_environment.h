// The default environment.
#pragma once

#include <multipy/runtime/environment.h>

namespace torch::deploy {

/// Leaves the Python environment as it is.
class NoopEnvironment : public Environment {
 public:
  void configureInterpreter(Interpreter* /*interpreter*/) override {}
};

}  // namespace torch::deploy
