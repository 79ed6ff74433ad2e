// From a request's inputs to a Python call: which input goes to which parameter.
#pragma once

#include <pyplex/replicated_obj.h>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "server/inference/arguments.h"
#include "server/inference/request.h"

namespace pyplex::server {

struct Call {
  Args args{};
  Kwargs kwargs{};
  /// Not empty if the binding had to guess, or left a request's parameter unused.
  std::string warning{};
  /// A request's parameter is a list, which a batch would take for rows and mix with others'.
  bool runsAlone = false;
};

/// A model's parameters. Any thread may use it.
class Binder {
 public:
  Binder() = default;
  /// `specs` are the inputs that the configuration declares, if any. Throws RequestError if the
  /// model has no place for one of them. With `isStrict`, a request's names must be the model's.
  Binder(const Signature& signature, std::vector<TensorSpec> specs, bool isStrict = false);

  /// Matches inputs to parameters by name, else by an index in the name, else by order. Throws
  /// RequestError.
  Call bind(Inputs inputs, const Reserve& reserve = {}) const;

  /// The inputs that a client should send: the declared ones, or else one for each parameter.
  /// `samples` are inputs that are known to fit. They tell what the annotations do not.
  std::vector<TensorSpec> describe(const std::vector<TensorSpec>& samples) const;
  bool hasParameter(std::string_view name) const { return findNamed(parameters_, name) != nullptr; }

 private:
  /// Where inputs go, as their positions in a list of names.
  struct Matches {
    /// For each parameter, the inputs that it gets. Only a list or a dict of tensors gets several.
    std::vector<std::vector<std::size_t>> inputs{};
    /// The inputs that go to *args, and to **kwargs.
    std::vector<std::size_t> moreArgs{};
    std::vector<std::size_t> moreKwargs{};
    /// The parameters that got an input only because of the order.
    std::vector<std::size_t> byOrder{};
  };
  /// For each parameter, its value if it came as no tensor. Empty if there are none.
  using Values = std::vector<std::optional<Value>>;
  class Matcher;

  /// Checks the inputs, and returns one for each of specs_, or null where it is left out.
  std::vector<NamedTensor*> inSpecOrder(std::vector<NamedTensor>& inputs,
                                        const Values& values) const;
  /// Those that go to **kwargs are added to `call`.
  Values matchValues(const Inputs& inputs, Call& call) const;
  void checkOrder(const std::vector<std::string>& names, const Matches& matches, Call& call) const;
  void place(const std::vector<NamedTensor*>& inputs, const Matches& matches, const Values& values,
             const Reserve& reserve, Call& call) const;
  /// Adds to the call's warning, or throws if names are strict.
  void warn(Call& call, const std::string& text) const;
  std::string parameterNames() const;

  std::vector<Parameter> parameters_;
  std::vector<TensorSpec> specs_;
  /// Worked out once for all of specs_, so that an input's place does not depend on which others
  /// are sent.
  Matches specMatches_;
  bool takesMoreArgs_ = false;
  bool takesMoreKwargs_ = false;
  bool isStrict_ = false;
};

}  // namespace pyplex::server
