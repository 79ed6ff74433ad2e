// pyplex python: runs one program in every interpreter at once. _pyplex_main.py is the other half.
#include <fcntl.h>
#include <pyplex/pyplex.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <mutex>

#include "tools/pyplex/command.h"
#include "tools/pyplex/interpreter_options.h"
#include "tools/support/files.h"
#include "tools/support/threads.h"

namespace pyplex::tools {
namespace {

constexpr const char* kDetails = R"(The program, as for python itself:
  -c CODE      Statements
  -m MODULE    A module
  FILE         A script, a folder or zip file with a __main__.py, or - for standard input

The arguments after it go to the program. Each interpreter finds its number, from 0, in the
variable PYPLEX_INTERPRETER. The exit status is that of the lowest-numbered one that failed.

Example:
  pyplex python -n 4 -c 'import torch; print(torch.rand(2))')";

struct EmbeddedModule {
  std::string_view file;
  const char* source;
};
constexpr EmbeddedModule kModules[] = {
#include "python_modules.inc"
};

/// What _pyplex_main.main returns after a KeyboardInterrupt that nothing caught.
constexpr int kInterrupted = -1;
/// Ends a system call early, so that a sleeping interpreter sees its KeyboardInterrupt.
constexpr int kWakeSignal = SIGURG;

struct Program {
  /// "code", "module" or "file".
  std::string kind;
  std::string target;
  /// A file is read here, once, since it may be a pipe.
  Value source;
  Value::Items arguments;
};

Program parseProgram(const std::vector<std::string>& words) {
  auto word = words.begin();
  const auto next = [&](const std::string& complaint) {
    if (word == words.end()) throw UsageError(complaint);
    return *word++;
  };
  const std::string first = next("give -c CODE, -m MODULE or a FILE to run");

  Program program;
  if (first.starts_with("-c") || first.starts_with("-m")) {
    program.kind = first[1] == 'c' ? "code" : "module";
    program.target = first.size() > 2 ? first.substr(2) : next(first + " needs a value");
  } else if (first.starts_with('-') && first != "-" && first != "--") {
    throw UsageError("unknown option " + first);
  } else {
    program.kind = "file";
    program.target = first == "--" ? next("-- needs a FILE after it") : first;
    try {
      struct stat status {};
      const bool isFolder = stat(program.target.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
      if (!isFolder) program.source = Value::bytes(readFile(program.target));
    } catch (const Error& error) {
      throw UsageError(error.what());
    }
  }
  // Bytes, since an argument need not be UTF-8.
  for (; word != words.end(); ++word) program.arguments.push_back(Value::bytes(*word));
  return program;
}

volatile std::sig_atomic_t interruptPipe = -1;

void handleSignal(int number, void (*handler)(int), unsigned flags) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(flags);
  sigaction(number, &action, nullptr);
}

/// Returns a descriptor that the first Ctrl-C makes readable. The second ends the process at once.
/// Like python, it leaves SIGINT alone if that is ignored, and then returns None.
Value catchInterrupt() {
  struct sigaction current {};
  sigaction(SIGINT, nullptr, &current);
  if (current.sa_handler == SIG_IGN) return {};

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throwSystemError("cannot make a pipe");
  interruptPipe = ends[1];
  const auto announce = [](int) {
    const int saved = errno;
    [[maybe_unused]] const ssize_t written = write(interruptPipe, "", 1);
    errno = saved;
  };
  handleSignal(SIGINT, announce, SA_RESETHAND | SA_RESTART);
  const auto wake = [](int) {};
  handleSignal(kWakeSignal, wake, 0);
  return ends[0];
}

/// write(fd, bytes) -> errno. The lock is what keeps a line that is longer than a pipe's buffer
/// whole.
Value writeWhole(const Args& args, const Kwargs&) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return writeAll(static_cast<int>(args.at(0).toInt()), args.at(1).toBytes());
}

class PythonCommand final : public Command {
 public:
  void declare(Syntax& syntax) override {
    syntax.describe("python", "Run a Python program in every interpreter at once", kDetails);
    declarePool(syntax, options_);
    syntax.flag("-u", "Do not buffer standard output", unbuffered_);
    syntax.rest("(-c CODE | -m MODULE | FILE) [ARGS]", words_);
  }

  int run() override {
    const std::vector<int> statuses = runEverywhere(parseProgram(words_));
    int result = 0;
    for (std::size_t index = 0; index < statuses.size(); ++index) {
      if (statuses[index] == kInterrupted) {
        // A shell stops its loop or script only if the command died of the signal.
        std::signal(SIGINT, SIG_DFL);
        std::raise(SIGINT);
        return 128 + SIGINT;
      }
      if (statuses[index] != 0 && statuses.size() > 1) {
        std::fprintf(stderr, "pyplex python: interpreter %zu failed with status %d\n", index,
                     statuses[index]);
      }
      if (result == 0) result = statuses[index];
    }
    return result;
  }

 private:
  std::vector<int> runEverywhere(const Program& program) {
    // As in python, these become exceptions.
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);

    options_.runOnMainThread = true;
    if (unbuffered_) options_.environment.emplace("PYTHONUNBUFFERED", "1");
    const InterpreterManager manager(options_);
    for (const auto& [file, source] : kModules) {
      manager.registerModuleSource(std::string(file.substr(0, file.rfind('.'))), source);
    }

    const Value interrupt = catchInterrupt();
    const std::vector<Interpreter> interpreters = manager.allInstances();
    std::vector<int> statuses(interpreters.size());
    runOnThreads(interpreters.size(), [&](std::size_t index) {
      const InterpreterSession session = interpreters[index].acquireSession();
      const Value write = interpreters.size() > 1 ? session.fromFunction(writeWhole) : Value();
      const Obj status = session.global(
          "_pyplex_main", "main")({program.kind, Value::bytes(program.target), program.source,
                                   Value::list(program.arguments), write, interrupt, kWakeSignal});
      statuses[index] = static_cast<int>(status.toValue().toInt());
    });
    return statuses;
  }

  InterpreterOptions options_;
  bool unbuffered_ = false;
  std::vector<std::string> words_;
};

}  // namespace

std::unique_ptr<Command> makePythonCommand() { return std::make_unique<PythonCommand>(); }

}  // namespace pyplex::tools
