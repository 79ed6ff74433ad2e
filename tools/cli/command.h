// What a command is, and how one is run: parsing, error messages and the exit status.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

// CLI11 is slow to compile, so only the files that declare options include it.
namespace CLI {
class App;
}

namespace pyplex::tools {

/// A mistake on the command line, for which the exit status is 2. Any other exception gives 1.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A subcommand, or a whole program. Its functions are called once each, in this order.
class Command {
 public:
  virtual ~Command() = default;
  /// Gives `app` the command's name, help and options, which are bound to this object's members.
  virtual void declare(CLI::App& app) = 0;
  /// Removes the arguments that CLI11 must not parse. The first argument is the subcommand's name.
  virtual void takeRawArguments(const CLI::App& /*app*/, std::vector<std::string>& /*arguments*/) {}
  /// Returns the exit status.
  virtual int run() = 0;
};

using Commands = std::vector<std::unique_ptr<Command>>;

/// Runs the subcommand that the first argument names, and reports what it throws. Returns the exit
/// status.
int runSubcommand(const Commands& commands, std::vector<std::string> arguments);
/// The same, for a program that has no subcommands.
int runCommand(Command& command, std::vector<std::string> arguments);

}  // namespace pyplex::tools
