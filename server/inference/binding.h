// From a request's inputs to a Python call.
#pragma once

#include <pyplex/replicated_obj.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/inference/named_tensor.h"

namespace pyplex::server {

struct Call {
  Args args;
  Kwargs kwargs;
};

/// Told the bytes that an input's lists and scalars will take, before they are made. It may throw.
using Reserve = std::function<void(std::size_t bytes)>;

/// A model's parameters. Any thread may use it.
class Binder {
 public:
  struct Parameter {
    std::string name;
    /// The annotation, as the number of lists around a leaf type: 1 and "str" for list[str]. The
    /// leaf is empty unless it is str, bytes, int, float or bool.
    std::string leaf{};
    std::size_t listDepth = 0;
    bool hasDefault = false;
    bool takesPosition = true;
    bool takesKeyword = true;
  };

  Binder() = default;
  /// `specs` are the inputs that the configuration declares, if any. Throws RequestError if the
  /// model has no place for one of them.
  Binder(const Signature& signature, std::vector<TensorSpec> specs);

  const std::vector<Parameter>& parameters() const noexcept { return parameters_; }

  /// Matches inputs to parameters by name, else by order. Throws RequestError.
  Call bind(std::vector<NamedTensor> inputs, const Reserve& reserve = {}) const;

 private:
  /// Where inputs go, as their positions in a list of names.
  struct Matches {
    /// For each parameter, the input that it gets.
    std::vector<std::optional<std::size_t>> inputs{};
    /// The inputs that go to *args, and to **kwargs.
    std::vector<std::size_t> moreArgs{};
    std::vector<std::size_t> moreKwargs{};
  };

  /// Checks the inputs, and returns one for each of specs_, or null where it is left out.
  std::vector<NamedTensor*> inSpecOrder(std::vector<NamedTensor>& inputs) const;
  Matches match(const std::vector<std::string>& names) const;
  Call place(const std::vector<NamedTensor*>& inputs, const Matches& matches,
             const Reserve& reserve) const;
  std::string parameterNames() const;

  std::vector<Parameter> parameters_;
  std::vector<TensorSpec> specs_;
  /// Worked out once for all of specs_, so that an input's place does not depend on which others
  /// are sent.
  Matches specMatches_;
  bool takesMoreArgs_ = false;
  bool takesMoreKwargs_ = false;
};

}  // namespace pyplex::server
