#include "tools/cli/model_options.h"

#include <unistd.h>

#include <algorithm>

#include "tools/cli/input_files.h"
#include "tools/cli/listing.h"
#include "tools/cli/options.h"

namespace pyplex::tools {
namespace {

std::vector<std::string> floatTypeNames() {
  std::vector<std::string> names;
  for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64,
                            DType::Float8E4M3FN, DType::Float8E5M2}) {
    names.emplace_back(dtypeName(dtype));
  }
  return names;
}

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

bool isFloatTensor(const Value& value) {
  return value.isTensor() && contains(floatTypeNames(), dtypeName(value.toTensor().dtype()));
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

Inputs readInputFiles(const std::vector<std::string>& arguments) {
  Inputs inputs;
  for (const std::string& argument : arguments) {
    const NamedFile file(argument);
    if (file.name.empty()) {
      inputs.args.push_back(readInput(file.path));
      continue;
    }
    for (const auto& [name, value] : inputs.kwargs) {
      if (name == file.name) throw UsageError("the input " + name + " is given twice");
    }
    inputs.kwargs.emplace_back(file.name, readInput(file.path));
  }
  return inputs;
}

void ModelOptions::declare(CLI::App& app) {
  addModelPath(app, path_);
  addRepeatable(app, "-i,--input", inputs_,
                "A .npy, .json, .txt or image file for the next argument, or for the one named")
      ->type_name("[NAME=]FILE");
  app.add_option("--input-dtype", inputDType_,
                 "Convert floating-point inputs to: " + joined(floatTypeNames()))
      ->type_name("TYPE");
  app.add_option("--pickle", loadOptions_.pickle,
                 "The pickle to load (default: model/model.pkl, else the only one)")
      ->type_name("PACKAGE/RESOURCE");
  app.add_option("--method", method_, "Call this method, and not the model itself")
      ->type_name("NAME");
  app.add_flag("--eval", loadOptions_.eval,
               "Call eval() first, for a model that was saved in training mode");
  addCodeOptions(app, loadOptions_.imports, loadOptions_.trustRemoteCode);
}

Inputs ModelOptions::readInputs() const {
  const std::string& pickle = loadOptions_.pickle;
  const std::size_t slash = pickle.rfind('/');
  if (!pickle.empty() && (slash == std::string::npos || slash == 0 || pickle.back() == '/')) {
    throw UsageError("--pickle needs PACKAGE/RESOURCE, such as model/model.pkl, not " + pickle);
  }
  if (!inputDType_.empty() && !contains(floatTypeNames(), inputDType_)) {
    throw UsageError("--input-dtype " + inputDType_ + " is not one of " + joined(floatTypeNames()));
  }
  return readInputFiles(inputs_);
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

std::string ModelOptions::pickleIn(const Package& package) const {
  const std::vector<std::string> pickles = package.pickles();
  if (!loadOptions_.pickle.empty() || pickles.empty()) return loadOptions_.pickle;
  if (contains(pickles, "model/model.pkl")) return "model/model.pkl";
  if (pickles.size() == 1) return pickles.front();
  // Package::load would refuse this too, but could not name the option.
  throw Error(path_ + " has several pickles. Choose one with --pickle: " + joined(pickles));
}

ReplicatedObj ModelOptions::loadObject(const Package& package) const {
  LoadOptions options = loadOptions_;
  options.pickle = pickleIn(package);
  // A load that has a deadline runs on Python's main thread, which `signal.signal` needs.
  options.deadline = Clock::now() + std::chrono::days(365);
  ReplicatedObj model = package.load(options);
  if (!method_.empty() && !model.hasattr(method_)) {
    throw Error("the model in " + path_ + " has no method " + method_);
  }
  return model;
}

ReplicatedObj ModelOptions::load(const InterpreterManager& manager) const {
  const ReplicatedObj model = loadObject(placed(manager.loadPackage(path_), placement_));
  return method_.empty() ? model : model.method(method_);
}

void ModelOptions::throwCallError(const Error& error, const Inputs& inputs) const {
  std::string message = "calling " + path_ + " failed: " + error.what();
  Args values = inputs.args;
  for (const auto& [name, value] : inputs.kwargs) values.push_back(value);
  const auto floats = std::find_if(values.begin(), values.end(), isFloatTensor);
  if (floats != values.end() && mentionsTypes(error.summary())) {
    message += "\nAn input is " + std::string(dtypeName(floats->toTensor().dtype())) +
               ". If the model needs another type, use --input-dtype.";
  }
  throw Error(message);
}

}  // namespace pyplex::tools
