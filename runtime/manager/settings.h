// From the host's options to what each interpreter starts with.
#pragma once

#include <pyplex/options.h>

#include <string>
#include <vector>

#include "runtime/python/python_install.h"

namespace pyplex::detail {

/// Fills in the defaults, apart from the Python. Throws InvalidArgument for a value that cannot
/// work.
InterpreterOptions completeOptions(InterpreterOptions options);
void checkInterpreterCount(std::size_t count);

/// `name` is as in InterpreterOptions::python. Throws StartError.
PythonInstall choosePython(const std::string& name);

EnvironmentVariables copyHostEnvironment();

/// One interpreter's environment, as NAME=VALUE strings.
std::vector<std::string> environmentOf(std::size_t index, const InterpreterOptions& options,
                                       EnvironmentVariables host);

}  // namespace pyplex::detail
