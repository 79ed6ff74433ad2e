// A replicated object's method, as a torch::IMethod. Include <multipy/runtime/deploy.h>.
#pragma once

#include <multipy/runtime/replicated_obj.h>
#include <torch/csrc/api/include/torch/imethod.h>

#include <string>
#include <utility>
#include <vector>

namespace torch::deploy {

/// Any thread may call it. Its calls run with gradients off.
class PythonMethodWrapper : public torch::IMethod {
 public:
  PythonMethodWrapper(const ReplicatedObj& object, std::string name)
      : name_(std::move(name)), method_(object.native().method(name_)) {}

  const std::string& name() const override { return name_; }

  c10::IValue operator()(std::vector<c10::IValue> args,
                         const IValueMap& kwargs = {}) const override {
    return pyplex::toIValue(method_(pyplex::toArgs(args), pyplex::toKwargs(kwargs)));
  }

  const pyplex::ReplicatedObj& native() const noexcept { return method_; }

 private:
  void setArgumentNames(std::vector<std::string>& names) const override {
    const pyplex::Signature signature = method_.signature();
    names.clear();
    for (const auto& parameter : signature.parameters) names.push_back(parameter.name);
  }

  std::string name_;
  pyplex::ReplicatedObj method_;
};

}  // namespace torch::deploy
