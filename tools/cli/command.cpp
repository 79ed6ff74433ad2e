#include "tools/cli/command.h"

#include <pyplex/manager.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "tools/cli/listing.h"

namespace pyplex::tools {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

/// The folder above the one that this program is in.
std::string installedPrefix() {
  return std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
}

int printFailure(const std::string& program, std::string message, int status) {
  message.erase(message.find_last_not_of('\n') + 1);
  if (status == kBadUsage) message += "\nSee '" + program + " --help'.";
  std::fprintf(stderr, "%s: %s\n", program.c_str(), message.c_str());
  return status;
}

/// Turns every exception into a message that starts with `program`, and an exit status.
int parseAndRun(CLI::App& app, const std::string& program, std::vector<std::string> arguments,
                const std::function<int()>& run) {
  try {
    std::reverse(arguments.begin(), arguments.end());  // CLI11 takes them from the back
    app.parse(arguments);
    return run();
  } catch (const CLI::Success& helpOrVersion) {
    return app.exit(helpOrVersion);
  } catch (const CLI::ParseError& error) {
    return printFailure(program, error.what(), kBadUsage);
  } catch (const UsageError& error) {
    return printFailure(program, error.what(), kBadUsage);
  } catch (const std::bad_alloc&) {
    return printFailure(program, "out of memory", kFailed);
  } catch (const std::exception& error) {
    return printFailure(program, error.what(), kFailed);
  }
}

}  // namespace

int runCommand(Command& command, std::vector<std::string> arguments) {
  CLI::App app;
  command.declare(app);
  return parseAndRun(app, app.get_name(), std::move(arguments), [&] { return command.run(); });
}

int runSubcommand(const Commands& commands, std::vector<std::string> arguments) {
  CLI::App app("Runs PyTorch models and Python code on many interpreters in one process.",
               "pyplex");
  app.set_version_flag("--version", "pyplex " + std::string(version()));
  app.add_flag_callback(
      "--prefix", [] { throw CLI::CallForVersion(installedPrefix(), 0); },
      "Print the folder that holds pyplex's headers and CMake package");
  app.require_subcommand(0, 1);

  std::vector<std::string> names;
  for (const auto& command : commands) {
    CLI::App& subcommand = *app.add_subcommand();
    command->declare(subcommand);
    names.push_back(subcommand.get_name());
    if (arguments.empty() || arguments[0] != names.back()) continue;
    command->takeRawArguments(subcommand, arguments);
    return parseAndRun(app, "pyplex " + names.back(), std::move(arguments),
                       [&] { return command->run(); });
  }

  const std::string choices = "one of the subcommands: " + joined(names);
  if (!arguments.empty() && !arguments[0].starts_with('-')) {
    return printFailure("pyplex", "'" + arguments[0] + "' is not " + choices, kBadUsage);
  }
  return parseAndRun(app, "pyplex", std::move(arguments),
                     [&]() -> int { throw UsageError("start with " + choices); });
}

}  // namespace pyplex::tools
