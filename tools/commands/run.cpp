// pyplex run: calls a model once.
#include <pyplex/pyplex.h>

#include "tools/cli/model_options.h"
#include "tools/cli/options.h"
#include "tools/cli/output_files.h"
#include "tools/commands/commands.h"

namespace pyplex::tools {
namespace {

constexpr const char* kRunDetails =
    R"(Without --output, the result is printed. A failure writes no file.
The model runs as it was saved, with gradients off. Loading it runs its code.

Examples:
  pyplex run resnet.pt --input image.npy --output scores.npy
  pyplex run bert.pt --input ids.npy --input attention_mask=mask.npy --output all.npz
  pyplex run hf:sentence-transformers/all-MiniLM-L6-v2 --input lines.txt)";

class RunCommand final : public Command {
 public:
  void declare(CLI::App& app) override {
    app.name("run")->description("Call a model once, on files")->footer(kRunDetails);
    model_.declare(app);
    model_.declarePlacement(app);
    addRepeatable(app, "-o,--output", outputs_,
                  "A .npy file for the next output or the one named, or a .npz file for all")
        ->type_name("[NAME=]FILE");
    addPython(app, options_);
    addComputeThreads(app, options_);
  }

  int run() override {
    OutputFiles files(outputs_);
    Inputs inputs = model_.readInputs();
    options_.runOnMainThread = true;  // as under python, so the model may set signal handlers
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
      // Flush what the model printed, so that it comes before the result.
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
