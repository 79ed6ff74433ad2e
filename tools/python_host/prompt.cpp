// The prompt's loop. _pyplex_prompt.py reads each statement, and _pyplex_console.py runs it.
#include "tools/python_host/prompt.h"

#include <pyplex/pyplex.h>
#include <unistd.h>

#include <csignal>
#include <optional>

#include "tools/python_host/python_host.h"
#include "tools/support/threads.h"

namespace pyplex::tools {
namespace {

struct Outcome {
  bool exits = false;
  int status = 0;
};

class PromptLoop {
 public:
  explicit PromptLoop(InterpreterOptions options)
      : manager_(startPythonHost(std::move(options))), interpreters_(manager_.allInstances()) {
    for (const Interpreter& interpreter : interpreters_) {
      interpreter.acquireSession().global("_pyplex_console", "start")();
    }
    const InterpreterSession session = interpreters_[0].acquireSession();
    const Obj complete = session.fromFunction([this](const Args& args, const Kwargs&) {
      const InterpreterSession other = at(args.at(0)).acquireSession();
      return other.global("_pyplex_console", "complete")({args.at(1)}).toValue();
    });
    reader_ = session.global("_pyplex_prompt", "Prompt")({interpreters_.size(), complete});
  }

  int run() {
    // A failed statement sets the exit status only for piped input: a person has seen the error.
    const bool isTerminal = isatty(STDIN_FILENO) != 0;
    bool failed = false;
    while (const std::optional<Value> statement = read(isTerminal)) {
      if (statement->isNone()) {
        const InterpreterSession session = interpreters_[0].acquireSession();
        return !isTerminal && (failed || reader_.attr("failed").toValue().toBool()) ? 1 : 0;
      }
      const Value::Items targets = (*statement)[0].toList();
      std::vector<Outcome> outcomes(targets.size());
      runOnThreads(targets.size(), [&](std::size_t i) {
        outcomes[i] = execute(at(targets[i]), (*statement)[1], targets.size() > 1);
      });
      for (const Outcome& outcome : outcomes) {
        if (outcome.exits) return outcome.status;
        if (outcome.status == kInterrupted && !isTerminal) return 128 + SIGINT;
        failed = failed || outcome.status != 0;
      }
    }
    return 128 + SIGINT;
  }

 private:
  const Interpreter& at(const Value& index) const {
    return interpreters_.at(static_cast<std::size_t>(index.toInt()));
  }

  /// The interpreters' numbers and the source, or None at the end of the input. Empty if Ctrl-C
  /// interrupted piped input.
  std::optional<Value> read(bool isTerminal) const {
    const InterpreterSession session = interpreters_[0].acquireSession();
    for (;;) {
      try {
        return reader_.attr("read")().toValue();
      } catch (const PythonError& error) {
        if (error.type() != "KeyboardInterrupt") throw;
        if (!isTerminal) return std::nullopt;
      }
    }
  }

  static Outcome execute(const Interpreter& interpreter, const Value& source, bool labelled) {
    const InterpreterSession session = interpreter.acquireSession();
    const std::string label =
        labelled ? std::string("[").append(std::to_string(interpreter.index())).append("] ") : "";
    try {
      const Value result = session
                               .global("_pyplex_console", "run")(
                                   {source, label, session.fromFunction(writeUninterleaved)})
                               .toValue();
      return {result[0].toBool(), static_cast<int>(result[1].toInt())};
    } catch (const PythonError& error) {
      // A second Ctrl-C can arrive while the first is being reported.
      if (error.type() != "KeyboardInterrupt") throw;
      return {false, kInterrupted};
    }
  }

  InterpreterManager manager_;
  std::vector<Interpreter> interpreters_;
  Obj reader_;
};

}  // namespace

int runPrompt(InterpreterOptions options) { return PromptLoop(std::move(options)).run(); }

}  // namespace pyplex::tools
