// interactive_embedded_interpreter: the prompt, under multipy's name and with its options.
#include <pyplex/diagnostics.h>

#include <cstdlib>

#include "base/text.h"
#include "tools/cli/command.h"
#include "tools/cli/options.h"
#include "tools/python_host/prompt.h"
#include "tools/python_host/python_host.h"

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

  void declare(CLI::App& app) override {
    app.name("interactive_embedded_interpreter")
        ->description("A Python prompt on several isolated interpreters")
        ->footer(kDetails);
    addPoolOptions(app, options_);
    addRepeatable(app, "--python_path", paths_, "Put these on sys.path, separated by ':'")
        ->type_name("FOLDERS");
    app.add_option("--pyscript", script_, "Run this script in interpreter 0, and exit")
        ->type_name("FILE");
  }

  int run() override {
    for (std::string_view folders : paths_) {
      while (!folders.empty()) {
        const std::string folder(base::takeUntil(folders, ':'));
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
  return pyplex::tools::runCommand(command, {argv + 1, argv + argc});
}
