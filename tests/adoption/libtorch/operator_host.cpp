// Usage: operator_host PACKAGE LIBOPERATORS
//
// Written as for multipy, with the older header names, and linked with its operators.
#include <torch/csrc/deploy/deploy.h>
#include <torch/csrc/deploy/path_environment.h>
#include <torch/script.h>

std::int64_t countCall();

namespace {

std::string countInPython(const torch::deploy::Interpreter& interpreter) {
  auto session = interpreter.acquireSession();
  auto operators = session.global("torch", "ops").attr("adoption");
  if (!operators.hasattr("count_call")) return "missing";
  return std::to_string(operators.attr("count_call").callKwargs({}).toIValue().toInt());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  auto environment = std::make_shared<multipy::runtime::PathEnvironment>(std::getenv("UNSET"));
  multipy::runtime::InterpreterManager plain(1, environment);
  auto model = plain.loadPackage(argv[1]).loadPickle("model", "model.pkl");
  std::vector<torch::jit::IValue> inputs{torch::arange(8.0).view({2, 4})};
  const at::Tensor totals = model(inputs).toTensor().sum(1);
  std::cout << "totals: " << totals[0].item<float>() << ' ' << totals[1].item<float>() << '\n';
  std::cout << "linked into the host: " << countInPython(plain.allInstances()[0]) << '\n';

  pyplex::InterpreterOptions options;
  options.interpreters = 2;
  options.operatorLibraries = {argv[2]};
  multipy::runtime::InterpreterManager manager(options);
  std::cout << "as a library:";
  for (const auto& interpreter : manager.allInstances()) {
    std::cout << ' ' << countInPython(interpreter);
  }
  std::cout << "\nin the host: " << countCall() << '\n';
}
