#include "tools/pyplex/model_options.h"

#include <pyplex/errors.h>
#include <unistd.h>

#include <algorithm>

#include "tools/support/npy.h"

namespace pyplex::tools {
namespace {

constexpr DType kInputTypes[] = {DType::Float16, DType::BFloat16,     DType::Float32,
                                 DType::Float64, DType::Float8E4M3FN, DType::Float8E5M2};

std::string inputTypeNames() {
  std::string names;
  for (const DType dtype : kInputTypes) {
    names.append(names.empty() ? "" : ", ").append(dtypeName(dtype));
  }
  return names;
}

bool isFloatTensor(const Value& value) {
  return value.isTensor() &&
         std::count(std::begin(kInputTypes), std::end(kInputTypes), value.toTensor().dtype()) > 0;
}

bool mentionsTypes(std::string_view message) {
  constexpr std::string_view kWords[] = {"dtype", "Double", "double", "Half", "BFloat16"};
  return std::any_of(std::begin(kWords), std::end(kWords), [&](std::string_view word) {
    return message.find(word) != std::string_view::npos;
  });
}

}  // namespace

NamedFile::NamedFile(const std::string& argument) : path(argument) {
  const std::size_t end = argument.find_first_of("=/");
  if (end == 0 || end == std::string::npos || argument[end] != '=') return;
  if (access(argument.c_str(), F_OK) == 0) return;
  name = argument.substr(0, end);
  path = argument.substr(end + 1);
}

void ModelOptions::declare(Syntax& syntax) {
  syntax.positional("MODEL", "A torch.package, a TorchScript file or a .pt2 export", path_);
  syntax.option({"-i,--input", "[NAME=]FILE",
                 "A .npy file for the next argument, or for the one named. Repeat it for more"},
                inputs_);
  syntax.option({"--input-dtype", "TYPE", "Convert floating-point inputs to: " + inputTypeNames()},
                inputDType_);
  syntax.option({"--pickle", "PACKAGE/RESOURCE",
                 "The pickle to load (default: model/model.pkl, else the only one)"},
                pickle_);
  syntax.option({"--method", "NAME", "Call this method, and not the model itself"}, method_);
  syntax.flag("--eval", "Call eval() first, for a model that was saved in training mode", eval_);
}

Inputs ModelOptions::readInputs() const {
  const std::size_t slash = pickle_.rfind('/');
  if (!pickle_.empty() && (slash == std::string::npos || slash == 0 || pickle_.back() == '/')) {
    throw UsageError("--pickle needs PACKAGE/RESOURCE, such as model/model.pkl, not " + pickle_);
  }
  if (!inputDType_.empty() && std::none_of(std::begin(kInputTypes), std::end(kInputTypes),
                                           [&](DType t) { return dtypeName(t) == inputDType_; })) {
    throw UsageError("--input-dtype " + inputDType_ + " is not one of " + inputTypeNames());
  }

  Inputs inputs;
  for (const std::string& argument : inputs_) {
    const NamedFile file(argument);
    if (file.name.empty()) {
      inputs.args.push_back(readNpy(file.path));
      continue;
    }
    for (const auto& [name, value] : inputs.kwargs) {
      if (name == file.name) throw UsageError("the input " + name + " is given twice");
    }
    inputs.kwargs.emplace_back(file.name, readNpy(file.path));
  }
  return inputs;
}

void ModelOptions::convertInputs(const InterpreterManager& manager, Inputs& inputs) const {
  if (inputDType_.empty()) return;
  const InterpreterSession session = manager.acquire();
  const Obj dtype = session.global("torch", inputDType_);
  const auto convert = [&](Value& value) {
    if (isFloatTensor(value)) value = session.fromValue(value).attr("to")({dtype}).toValue();
  };
  for (Value& value : inputs.args) convert(value);
  for (auto& [name, value] : inputs.kwargs) convert(value);
}

ReplicatedObj ModelOptions::load(const InterpreterManager& manager) const {
  ReplicaSetUp setUp;
  if (eval_) setUp = [](InterpreterSession&, Obj& replica) { replica.attr("eval")(); };

  const Package package = manager.loadPackage(path_);
  ReplicatedObj model;
  if (pickle_.empty()) {
    const std::vector<std::string> pickles = package.pickles();
    if (pickles.size() > 1 && std::count(pickles.begin(), pickles.end(), "model/model.pkl") == 0) {
      std::string message = path_ + " has several pickles. Choose one with --pickle:";
      for (const std::string& pickle : pickles) message += " " + pickle;
      throw Error(message);
    }
    model = package.loadModel(setUp);
  } else {
    // A package's parts may be written with slashes, as the archive lists them.
    const std::size_t slash = pickle_.rfind('/');
    std::string name = pickle_.substr(0, slash);
    std::replace(name.begin(), name.end(), '/', '.');
    model = package.loadPickle(name, pickle_.substr(slash + 1), setUp);
  }
  if (method_.empty()) return model;
  if (!model.hasattr(method_)) throw Error("the model in " + path_ + " has no method " + method_);
  return model.method(method_);
}

void ModelOptions::throwCallError(const std::exception& error, const Inputs& inputs) const {
  std::string message = "calling " + path_ + " failed: " + error.what();
  message.erase(message.find_last_not_of('\n') + 1);

  const auto* raised = dynamic_cast<const PythonError*>(&error);
  Args values = inputs.args;
  for (const auto& [name, value] : inputs.kwargs) values.push_back(value);
  const auto floats = std::find_if(values.begin(), values.end(), isFloatTensor);
  if (raised && floats != values.end() && mentionsTypes(raised->message())) {
    message += "\nAn input is " + std::string(dtypeName(floats->toTensor().dtype())) +
               ". If the model needs another type, use --input-dtype.";
  }
  throw Error(message);
}

}  // namespace pyplex::tools
