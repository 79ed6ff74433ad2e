// A Python object in one interpreter. Include <multipy/runtime/deploy.h>.
#pragma once

#include <pyplex/torch.h>

#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace torch::deploy {

/// Any thread may copy or drop it. Using it needs a session on its interpreter.
struct Obj {
  Obj() = default;
  explicit Obj(pyplex::Obj object) : object_(std::move(object)) {}

  at::IValue toIValue() const { return pyplex::toIValue(object_.toValue()); }

  Obj attr(const char* name) const { return Obj(object_.attr(name)); }
  bool hasattr(const char* name) const { return object_.hasattr(name); }

  Obj operator()(at::ArrayRef<at::IValue> args) const { return Obj(object_(pyplex::toArgs(args))); }

  Obj operator()(at::ArrayRef<Obj> args) const {
    pyplex::Args objects;
    objects.reserve(args.size());
    for (const Obj& argument : args) objects.emplace_back(argument.object_);
    return Obj(object_(objects));
  }

  Obj callKwargs(const std::vector<at::IValue>& args,
                 const std::unordered_map<std::string, at::IValue>& kwargs) const {
    return Obj(object_(pyplex::toArgs(args), pyplex::toKwargs(kwargs)));
  }

  Obj callKwargs(const std::unordered_map<std::string, at::IValue>& kwargs) const {
    return callKwargs({}, kwargs);
  }

  const pyplex::Obj& native() const noexcept { return object_; }

 private:
  pyplex::Obj object_;
};

}  // namespace torch::deploy
