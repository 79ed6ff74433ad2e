// pyplex run: calls a model once.
#include <pyplex/pyplex.h>

#include "tools/pyplex/command.h"
#include "tools/pyplex/interpreter_options.h"
#include "tools/pyplex/model_options.h"
#include "tools/pyplex/outputs.h"

namespace pyplex::tools {
namespace {

constexpr const char* kRunDetails =
    R"(Without --output, the result is printed. A failure writes no file.
The model runs as it was saved, with gradients off. Loading it runs its code.

Examples:
  pyplex run resnet.pt --input image.npy --output scores.npy
  pyplex run bert.pt --input ids.npy --input attention_mask=mask.npy --output all.npz)";

class RunCommand final : public Command {
 public:
  void declare(Syntax& syntax) override {
    syntax.describe("run", "Call a model once, on .npy files", kRunDetails);
    model_.declare(syntax);
    syntax.option({"-o,--output", "[NAME=]FILE",
                   "A .npy file for the next output or the one named, or a .npz file for all"},
                  outputs_);
    declarePython(syntax, options_);
    declareComputeThreads(syntax, options_);
  }

  int run() override {
    OutputFiles files(outputs_);
    Inputs inputs = model_.readInputs();
    const InterpreterManager manager(options_);
    const ReplicatedObj model = model_.load(manager);
    model_.convertInputs(manager, inputs);

    Value result;
    try {
      result = model(inputs.args, inputs.kwargs);
    } catch (const Error& error) {
      model_.throwCallError(error, inputs);
    }

    const InterpreterSession session = manager.acquire();
    if (outputs_.empty()) {
      // What the model printed comes first.
      session.exec("print(end='', flush=True)");
      printResult(session.fromValue(result).repr() + "\n");
    } else {
      files.save(result, session);
    }
    return 0;
  }

 private:
  InterpreterOptions options_;
  ModelOptions model_;
  std::vector<std::string> outputs_;
};

}  // namespace

std::unique_ptr<Command> makeRunCommand() { return std::make_unique<RunCommand>(); }

}  // namespace pyplex::tools
