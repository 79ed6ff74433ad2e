// pyplex python: runs one program in every interpreter at once, or gives a prompt.
#include "tools/cli/options.h"
#include "tools/commands/commands.h"
#include "tools/python_host/prompt.h"
#include "tools/python_host/python_host.h"

namespace pyplex::tools {
namespace {

constexpr const char* kPythonDetails = R"(The program, as for python itself:
  -c CODE      Statements
  -m MODULE    A module
  FILE         A script, a folder or zip file with a __main__.py, or - for standard input

With no program, it gives an interactive prompt.

The arguments after it go to the program. Each interpreter finds its number, from 0, in the
variable PYPLEX_INTERPRETER. The exit status is that of the lowest-numbered one that failed.

Example:
  pyplex python -n 4 -c 'import torch; print(torch.rand(2))')";

/// Adds the program to the usage line, since CLI11 never sees it.
class ProgramUsage final : public CLI::Formatter {
 public:
  std::string make_usage(const CLI::App*, std::string name) const override {
    return "Usage: " + name + " [OPTIONS] [-c CODE | -m MODULE | FILE] [ARGS]\n";
  }
};

class PythonCommand final : public Command {
 public:
  void declare(CLI::App& app) override {
    app.name("python")
        ->description("Run a Python program in every interpreter at once")
        ->footer(kPythonDetails);
    app.formatter(std::make_shared<ProgramUsage>());
    addPoolOptions(app, options_);
    app.add_flag("-u", unbuffered_, "Do not buffer standard output");
  }

  /// The program starts at the first argument that is neither a declared option nor its value.
  /// CLI11's prefix_command would go on parsing after "-mMODULE", and take the module's own
  /// options.
  void takeRawArguments(const CLI::App& app, std::vector<std::string>& arguments) override {
    std::size_t i = 1;
    while (i < arguments.size() && arguments[i].size() > 1 && arguments[i][0] == '-') {
      const std::string& word = arguments[i];
      const std::string name = word.substr(0, word[1] == '-' ? word.find('=') : 2);
      const CLI::Option* option = app.get_option_no_throw(name);
      if (option == nullptr) break;
      const bool valueFollows = name == word && option->get_items_expected_max() > 0;
      i += valueFollows ? 2 : 1;
    }
    if (i >= arguments.size()) return;
    words_.assign(arguments.begin() + static_cast<std::ptrdiff_t>(i), arguments.end());
    arguments.resize(i);
  }

  int run() override {
    if (unbuffered_) options_.environment.emplace("PYTHONUNBUFFERED", "1");
    return words_.empty() ? runPrompt(options_)
                          : runProgram(options_, words_, options_.interpreters);
  }

 private:
  InterpreterOptions options_;
  bool unbuffered_ = false;
  std::vector<std::string> words_;
};

}  // namespace

std::unique_ptr<Command> makePythonCommand() { return std::make_unique<PythonCommand>(); }

}  // namespace pyplex::tools
