// What each interpreter is given as it starts.
#pragma once

#include <string>
#include <vector>

namespace torch::deploy {

class Interpreter;

/// Derive from it to prepare each interpreter. Its functions run on the thread that is
/// constructing the manager.
class Environment {
 public:
  Environment() = default;
  /// multipy unpacked its own Python code into this folder. It is not used here.
  explicit Environment(const std::string& /*folder*/) {}
  virtual ~Environment() = default;

  /// Folders to put at the front of sys.path, before torch is imported.
  virtual const std::vector<std::string>& getExtraPythonPaths() { return noPaths_; }

  /// Called once for each interpreter, after torch is imported.
  virtual void configureInterpreter(Interpreter* interpreter) = 0;

 private:
  std::vector<std::string> noPaths_;
};

}  // namespace torch::deploy

namespace multipy {
namespace runtime = torch::deploy;
}  // namespace multipy
