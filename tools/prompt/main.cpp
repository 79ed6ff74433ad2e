// interactive_embedded_interpreter: the prompt, under multipy's name and with its options.
#include <pyplex/diagnostics.h>

#include <cstdlib>
#include <sstream>

#include "tools/prompt/prompt.h"
#include "tools/pyplex/command.h"
#include "tools/pyplex/interpreter_options.h"
#include "tools/pyplex/python_host.h"

namespace pyplex::tools {
namespace {

constexpr const char* kDetails = R"(At the prompt:
  %use N          Send what follows to interpreter N
  %all STATEMENT  Run a statement in every interpreter at once

Ctrl-C interrupts a statement, and Ctrl-D exits.)";

/// A shell leaves the tilde in --option=~/path alone.
std::string expandHome(const std::string& path) {
  const char* home = std::getenv("HOME");
  const bool atHome = path == "~" || path.starts_with("~/");
  return atHome && home != nullptr ? home + path.substr(1) : path;
}

class PromptCommand final : public Command {
 public:
  PromptCommand() { options_.interpreters = 2; }

  void declare(Syntax& syntax) override {
    syntax.describe("interactive_embedded_interpreter",
                    "A Python prompt on several isolated interpreters", kDetails);
    declarePool(syntax, options_);
    syntax.option({"--python_path", "FOLDERS", "Put these on sys.path, separated by ':'"}, paths_);
    syntax.option({"--pyscript", "FILE", "Run this script in interpreter 0, and exit"}, script_);
  }

  int run() override {
    for (const std::string& path : paths_) {
      std::istringstream folders(path);
      for (std::string folder; std::getline(folders, folder, ':');) {
        if (!folder.empty()) options_.pythonPath.push_back(expandHome(folder));
      }
    }
    if (script_.empty()) return runPrompt(options_);
    return runProgram(options_, {"--", expandHome(script_)}, 1);
  }

 private:
  InterpreterOptions options_;
  std::vector<std::string> paths_;
  std::string script_;
};

}  // namespace
}  // namespace pyplex::tools

int main(int argc, char** argv) {
  pyplex::installCrashReporter();
  pyplex::tools::PromptCommand command;
  return pyplex::tools::runSoleCommand(command, {argv + 1, argv + argc});
}
