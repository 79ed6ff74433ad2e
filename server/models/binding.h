// From a request's inputs to a Python call.
#pragma once

#include <pyplex/value.h>

#include <string>
#include <vector>

#include "server/models/config.h"

namespace pyplex::server {

struct Call {
  Args args;
  Kwargs kwargs;
};

/// A model's parameters. Any thread may use it.
class Binder {
 public:
  struct Parameter {
    std::string name;
    /// The annotation, as the number of lists around a leaf type: 1 and "str" for list[str]. The
    /// leaf is empty unless it is str, bytes, int, float or bool.
    std::string leaf;
    std::size_t listDepth = 0;
    bool hasDefault = false;
    bool takesPosition = true;
    bool takesKeyword = true;
  };

  Binder() = default;
  /// `description` is the list of parameters from Served.describe. `signature` may be empty.
  Binder(const Value& description, std::vector<TensorSpec> signature);

  const std::vector<Parameter>& parameters() const noexcept { return parameters_; }

  /// Matches inputs to parameters by name, else by order. Throws Refusal.
  Call bind(std::vector<NamedTensor> inputs) const;

 private:
  struct Matches;
  std::vector<NamedTensor> inSignatureOrder(std::vector<NamedTensor> inputs) const;
  Matches match(std::vector<NamedTensor>& inputs) const;
  std::string parameterNames() const;

  std::vector<Parameter> parameters_;
  std::vector<TensorSpec> signature_;
  bool takesMoreArgs_ = false;
  bool takesMoreKwargs_ = false;
};

}  // namespace pyplex::server
