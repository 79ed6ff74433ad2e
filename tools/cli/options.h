// Options for which CLI11's defaults are wrong, and options that several commands have.
#pragma once

#include <pyplex/options.h>

#include <CLI/CLI.hpp>

namespace pyplex::tools {

enum class Zero { Refused, Allowed };

// Use these two for numbers: CLI11's own conversions read "010" as 8 and "-1" as a huge count, and
// accept "nan". The help shows the variable's present value as the default, unless that is 0.
CLI::Option* addCount(CLI::App& app, const std::string& names, std::size_t& count,
                      const std::string& help, Zero zero = Zero::Refused);
CLI::Option* addSeconds(CLI::App& app, const std::string& names, double& seconds,
                        const std::string& help, Zero zero = Zero::Refused);

/// Takes one value each time that it is given. An option that CLI11 binds to a vector would also
/// take the positional arguments after it, and would split "[a,b]".
CLI::Option* addRepeatable(CLI::App& app, const std::string& names,
                           std::vector<std::string>& values, const std::string& help);

/// The positional argument MODEL.
void addModelPath(CLI::App& app, std::string& path);
/// --import and --trust-remote-code.
void addCodeOptions(CLI::App& app, std::vector<std::string>& imports, bool& trustRemoteCode);
void addPython(CLI::App& app, InterpreterOptions& options);
void addComputeThreads(CLI::App& app, InterpreterOptions& options);
void addSessions(CLI::App& app, InterpreterOptions& options);
/// --interpreters, --python and --compute-threads.
void addPoolOptions(CLI::App& app, InterpreterOptions& options);

}  // namespace pyplex::tools
