// What a subcommand is. To add one, write its file, declare its maker here and list it in main.cpp.
#pragma once

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace pyplex::tools {

/// A mistake on the command line, for which the exit status is 2. Any other exception gives 1.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Where a subcommand declares its arguments. It keeps CLI11, which is slow to compile, to one
/// file.
class Syntax {
 public:
  struct Option {
    /// Such as "-n,--interpreters".
    std::string names;
    /// What the help calls its value.
    std::string valueName;
    std::string help;
    /// For a number: whether it may be 0.
    bool allowsZero = false;
  };

  /// `details` comes after the options in the subcommand's own help.
  virtual void describe(const std::string& name, const std::string& summary,
                        const std::string& details) = 0;

  /// A positional argument that must be given.
  virtual void positional(const std::string& name, const std::string& help, std::string& value) = 0;
  virtual void flag(const std::string& names, const std::string& help, bool& value) = 0;
  virtual void option(const Option& option, std::string& value) = 0;
  /// It may be given many times.
  virtual void option(const Option& option, std::vector<std::string>& values) = 0;
  // A number cannot be negative. The help shows the value that it has now, unless that is 0.
  virtual void option(const Option& option, std::size_t& value) = 0;
  virtual void option(const Option& option, double& value) = 0;

  /// Takes, untouched, everything from the first argument that is none of the declared options.
  /// `usage` stands for those in the help.
  virtual void rest(const std::string& usage, std::vector<std::string>& values) = 0;

 protected:
  ~Syntax() = default;
};

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Syntax& syntax) = 0;
  /// Returns the exit status.
  virtual int run() = 0;
};

using Commands = std::vector<std::unique_ptr<Command>>;

/// Parses the arguments, runs the subcommand and reports what it throws. Returns the exit status.
int runCommandLine(const Commands& commands, std::vector<std::string> arguments);
/// The same, for a program that has no subcommands.
int runSoleCommand(Command& command, std::vector<std::string> arguments);

std::unique_ptr<Command> makeRunCommand();
std::unique_ptr<Command> makeBenchCommand();
std::unique_ptr<Command> makePythonCommand();
/// Only in a build with PYPLEX_BUILD_SERVER.
std::unique_ptr<Command> makeServeCommand();
std::unique_ptr<Command> makeInspectCommand();
std::unique_ptr<Command> makeDoctorCommand();

}  // namespace pyplex::tools
