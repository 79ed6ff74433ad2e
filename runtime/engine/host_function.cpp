#include "runtime/engine/host_function.h"

#include <pyplex/errors.h>

#include <memory>
#include <utility>

#include "runtime/engine/engine.h"
#include "runtime/engine/marshal.h"

namespace pyplex::detail {
namespace {

/// What a host function returned or threw.
struct Outcome {
  explicit Outcome(std::shared_ptr<Engine> engine) : caller(std::move(engine)), encoder(*caller) {}

  const std::shared_ptr<Engine> caller;
  Value value;
  ArgumentEncoder encoder;
  std::string errorText;
};

/// Keeps an Outcome until Python has read it. A daemon thread that is on its way back when Python
/// is finalised never does, which is why this is a HostRef.
struct Returned final : HostRef, PyplexReturn {
  Returned(const std::shared_ptr<Outcome>& outcome, PyplexNode* value, const char* text) noexcept
      : HostRef(outcome->caller->hostRefs(), outcome),
        PyplexReturn{value, text, destroy},
        caller(outcome->caller) {}

  static void destroy(PyplexReturn* base) noexcept {
    const auto* self = static_cast<Returned*>(base);
    const std::shared_ptr<Engine> engine = self->caller;
    delete self;
    // The tensors among the arguments would otherwise pile up while Python calls in a loop.
    engine->flushWithGil();
  }

  const std::shared_ptr<Engine> caller;
};

/// What a KeepAlive owns goes as soon as Python has ended, even if its memory never does.
std::shared_ptr<void> takeOwned(HostFunction& function) noexcept {
  auto* keeper = function.target<KeepAlive>();
  return keeper != nullptr ? std::const_pointer_cast<void>(std::move(keeper->owned)) : nullptr;
}

struct ExportedFunction final : HostRef, PyplexFunction {
  ExportedFunction(Engine& engine, HostRefs& refs, HostFunction host)
      : HostRef(refs, takeOwned(host)),
        PyplexFunction{invoke, destroy},
        caller(engine.shared_from_this()),
        function(std::move(host)) {}

  Value run(const PyplexArguments& arguments) const {
    return caller->runAsCallback([&] {
      std::optional<Engine::Exchange> exchange(*caller);
      PyplexNode* cursor = arguments.nodes;
      Args args(arguments.positional);
      for (Value& value : args) value = readValue(*caller, cursor);
      const Kwargs kwargs = readNamedValues(*caller, arguments.keywords, cursor);
      exchange.reset();
      return function(args, kwargs);
    });
  }

  static PyplexReturn* invoke(PyplexFunction* base, const PyplexArguments* arguments) noexcept try {
    const auto& self = *static_cast<ExportedFunction*>(base);
    // It outlasts a result that nothing will read, since dropping that runs the host's code too.
    const Host::Call call(self.caller->host());
    const auto outcome = std::make_shared<Outcome>(self.caller);
    PyplexNode* value = nullptr;
    const char* error = nullptr;
    try {
      if (!call) throwShutdown();
      outcome->value = self.run(*arguments);
      value = outcome->encoder.add(outcome->value).arguments().nodes;
    } catch (const std::exception& thrown) {
      error = outcome->errorText.assign(thrown.what()).c_str();
    } catch (...) {
      error = "the host function threw something that is not a std::exception";
    }
    auto returned = std::make_unique<Returned>(outcome, value, error);
    return returned->isLate() ? nullptr : returned.release();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }

  /// A function's destructor is the host's code too, so it is leaked once the manager has gone.
  static void destroy(PyplexFunction* base) noexcept {
    const auto* self = static_cast<ExportedFunction*>(base);
    const std::shared_ptr<Engine> engine = self->caller;
    const Host::Call call(engine->host());
    if (call || self->function.target<KeepAlive>() != nullptr) delete self;
  }

  const std::shared_ptr<Engine> caller;
  const HostFunction function;
};

}  // namespace

PyplexFunction* exportFunction(Engine& caller, HostRefs& refs, HostFunction function) {
  if (!function) throw InvalidArgument("the host function is empty");
  return new ExportedFunction(caller, refs, std::move(function));
}

void destroyUnusedFunction(PyplexFunction* function) noexcept {
  delete static_cast<ExportedFunction*>(function);
}

}  // namespace pyplex::detail
