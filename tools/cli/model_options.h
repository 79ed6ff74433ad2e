// The arguments that say which model to call, and with what.
#pragma once

#include <pyplex/errors.h>
#include <pyplex/manager.h>

#include <string>
#include <vector>

#include "tools/cli/command.h"
#include "tools/cli/placement_options.h"
#include "tools/support/closed_loop.h"

namespace pyplex::tools {

/// An argument of the form [NAME=]FILE.
struct NamedFile {
  /// The whole argument is the path if such a file exists, or if a slash comes before the "=".
  explicit NamedFile(const std::string& argument);

  std::string name;
  std::string path;
};

/// Reads the [NAME=]FILE arguments of one call.
Inputs readInputFiles(const std::vector<std::string>& arguments);

class ModelOptions {
 public:
  void declare(CLI::App& app);
  /// Adds --device and --dtype, which load() applies.
  void declarePlacement(CLI::App& app) { addPlacement(app, placement_); }

  /// Checks the arguments and reads the inputs. Call it before the slow start of the interpreters.
  Inputs readInputs() const;
  /// Applies --input-dtype.
  void convertInputs(const InterpreterManager& manager, Inputs& inputs) const;
  /// The model, or the method of it that was asked for.
  ReplicatedObj load(const InterpreterManager& manager) const;
  /// The model itself. It has the method that was asked for.
  ReplicatedObj loadObject(const Package& package) const;
  /// The pickle that holds the model. Empty if the file is not a torch.package.
  std::string pickleIn(const Package& package) const;

  const std::string& path() const noexcept { return path_; }
  const std::string& method() const noexcept { return method_; }

  /// Throws the error of a call with the model's name, and advice if the inputs explain it.
  [[noreturn]] void throwCallError(const Error& error, const Inputs& inputs) const;

 private:
  std::string path_;
  LoadOptions loadOptions_;
  Placement placement_;
  std::string method_;
  std::vector<std::string> inputs_;
  std::string inputDType_;
};

}  // namespace pyplex::tools
