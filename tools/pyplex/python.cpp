// pyplex python: runs one program in every interpreter at once, or gives a prompt.
#include "tools/prompt/prompt.h"
#include "tools/pyplex/command.h"
#include "tools/pyplex/interpreter_options.h"
#include "tools/pyplex/python_host.h"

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

class PythonCommand final : public Command {
 public:
  void declare(Syntax& syntax) override {
    syntax.describe("python", "Run a Python program in every interpreter at once", kPythonDetails);
    declarePool(syntax, options_);
    syntax.flag("-u", "Do not buffer standard output", unbuffered_);
    syntax.rest("[-c CODE | -m MODULE | FILE] [ARGS]", words_);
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
