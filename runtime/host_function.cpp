#include "runtime/host_function.h"

#include <pyplex/errors.h>

#include <memory>
#include <optional>
#include <utility>

#include "runtime/core.h"
#include "runtime/hold.h"
#include "runtime/instance.h"
#include "runtime/message.h"

namespace pyplex::detail {
namespace {

struct Returned final : UnreadReturns::Entry, PyplexReturn {
  explicit Returned(std::shared_ptr<Instance> instance)
      : PyplexReturn{nullptr, nullptr, destroy}, caller(std::move(instance)), message(*caller) {}

  static void destroy(PyplexReturn* base) noexcept {
    auto* self = static_cast<Returned*>(base);
    const std::shared_ptr<Instance> instance = self->caller;
    instance->unreadReturns().remove(*self);
    delete self;
    // The tensors among the arguments would otherwise pile up while Python calls in a loop.
    instance->releaseGarbage();
  }

  std::shared_ptr<Instance> caller;
  Value value;
  Message message;
  std::string errorText;
};

struct Exported : Loan, PyplexFunction {
  Exported(Instance& instance, Loans& loans, HostFunction host)
      : Loan(loans),
        PyplexFunction{invoke, destroy},
        caller(instance.shared_from_this()),
        function(std::move(host)) {}

  Value run(const PyplexArguments& arguments) const {
    const Guest guest(*caller);
    PyplexNode* cursor = arguments.nodes;
    Args args(arguments.positional);
    for (Value& value : args) value = readValue(*caller, cursor);
    return function(args, readNamedValues(*caller, arguments.keywords, cursor));
  }

  static PyplexReturn* invoke(PyplexFunction* base, const PyplexArguments* arguments) noexcept {
    const auto& self = *static_cast<Exported*>(base);
    // It outlasts a result that nothing will read, since dropping that runs the host's code too.
    std::optional<Core::HostCall> running;
    try {
      auto returned = std::make_unique<Returned>(self.caller);
      try {
        running.emplace(self.caller->core());
        returned->value = self.run(*arguments);
        returned->nodes = returned->message.add(returned->value).arguments().nodes;
      } catch (const std::exception& error) {
        returned->error = returned->errorText.assign(error.what()).c_str();
      } catch (...) {
        returned->error = "the host function threw something that is not a std::exception";
      }
      return self.caller->unreadReturns().add(*returned) ? returned.release() : nullptr;
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  }

  static void destroy(PyplexFunction* base) noexcept { delete static_cast<Exported*>(base); }

  std::shared_ptr<Instance> caller;
  HostFunction function;
};

}  // namespace

PyplexFunction* exportFunction(Instance& caller, Loans& loans, HostFunction function) {
  if (!function) throw InvalidArgument("the host function is empty");
  return new Exported(caller, loans, std::move(function));
}

}  // namespace pyplex::detail
