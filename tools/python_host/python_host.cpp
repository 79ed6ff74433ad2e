// This file parses the arguments and starts the threads. _pyplex_main.py runs the program.
#include "tools/python_host/python_host.h"

#include <pyplex/errors.h>
#include <sys/stat.h>

#include <clocale>
#include <csignal>
#include <cstdio>
#include <mutex>

#include "tools/cli/command.h"
#include "tools/support/files.h"
#include "tools/support/threads.h"

namespace pyplex::tools {
namespace {

struct EmbeddedModule {
  std::string_view path;
  const char* source;
};
constexpr EmbeddedModule kModules[] = {
#include "python_modules.inc"
};

struct Program {
  /// "code", "module" or "file".
  std::string kind;
  std::string target;
  /// A file's contents. The host reads them once for all interpreters, since it may be a pipe.
  Value source;
  Value::Items arguments;
};

Program parseProgram(const std::vector<std::string>& words) {
  auto word = words.begin();
  const auto next = [&](const std::string& complaint) {
    if (word == words.end()) throw UsageError(complaint);
    return *word++;
  };
  const std::string first = next("there is no program to run");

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

std::vector<int> runInEach(InterpreterOptions options, const Program& program, std::size_t count) {
  // Like python, leave SIGINT alone if it is ignored.
  struct sigaction interrupt {};
  sigaction(SIGINT, nullptr, &interrupt);

  const InterpreterManager manager = startPythonHost(std::move(options));
  const std::vector<Interpreter> interpreters = manager.allInstances();
  std::vector<int> statuses(count);
  runOnThreads(count, [&](std::size_t index) {
    const InterpreterSession session = interpreters.at(index).acquireSession();
    const Value write = count > 1 ? session.fromFunction(writeUninterleaved) : Value();
    const Obj status = session.global("_pyplex_main", "main")(
        {program.kind, Value::bytes(program.target), program.source, Value::list(program.arguments),
         write, interrupt.sa_handler != SIG_IGN});
    statuses[index] = static_cast<int>(status.toValue().toInt());
  });
  return statuses;
}

}  // namespace

InterpreterManager startPythonHost(InterpreterOptions options) {
  // As in python, a failed write raises an exception in place of these signals, and C libraries
  // use the user's character set.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::setlocale(LC_CTYPE, "");

  options.runOnMainThread = true;
  options.installSignalHandlers = true;
  InterpreterManager manager(std::move(options));
  registerPythonModules(manager);
  return manager;
}

int runProgram(InterpreterOptions options, const std::vector<std::string>& words,
               std::size_t count) {
  const std::vector<int> statuses = runInEach(std::move(options), parseProgram(words), count);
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

Value writeUninterleaved(const Args& args, const Kwargs&) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return writeAll(static_cast<int>(args.at(0).toInt()), args.at(1).toBytes());
}

void registerPythonModules(const InterpreterManager& manager) {
  for (const auto& [path, source] : kModules) {
    const std::string_view file = path.substr(path.rfind('/') + 1);
    manager.registerModuleSource(std::string(file.substr(0, file.rfind('.'))), source);
  }
}

}  // namespace pyplex::tools
