// Running operations in an interpreter. engine_life.cpp starts and ends it.

#include "runtime/engine/engine.h"

#include <pyplex/diagnostics.h>
#include <pyplex/errors.h>

#include <algorithm>
#include <array>
#include <utility>

#include "loader/thread_hook.h"
#include "runtime/engine/marshal.h"
#include "runtime/engine/object_ref.h"
#include "runtime/values/access.h"

namespace pyplex::detail {
namespace {

/// Whether the error came from the state of the calling thread, so that a later try may succeed.
bool isTransient(const PythonError& error) {
  constexpr std::array kTypes{"DeadlineExceeded", "KeyboardInterrupt", "MemoryError",
                              "RecursionError"};
  return std::any_of(kTypes.begin(), kTypes.end(),
                     [&](const char* type) { return error.type().ends_with(type); });
}

}  // namespace

/// Holds the GIL, and keeps Python from being finalised.
class Engine::GilScope {
 public:
  GilScope(Engine& engine, Entry entry) : engine_(engine) {
    base::UsageGate& gate = engine.entries_;
    if (engine.hasCrashed() || !(entry == Entry::Nested ? gate.tryJoin() : gate.tryEnter())) {
      engine.throwClosed();
    }
    void* newThreadState = nullptr;
    token_ = engine.bridge_->enter(&newThreadState);
    if (newThreadState != nullptr) engine.keepThreadState(newThreadState);
  }
  GilScope(const GilScope&) = delete;
  GilScope& operator=(const GilScope&) = delete;
  ~GilScope() {
    engine_.bridge_->leave(token_);
    engine_.entries_.leave();
  }

 private:
  Engine& engine_;
  int token_ = 0;
};

Value Engine::call(const Operation& operation, ArgumentEncoder& arguments, Entry entry) try {
  if (registrationsApplied_.load(std::memory_order_acquire) != host_->registrations().version()) {
    applyRegistrations();
  }
  const ThreadModes::Scope modes(modes_);
  const loader::detail::Visit visit(*namespace_);
  const GilScope gil(*this, entry);
  flushWithGil();
  return callBridge(operation, arguments);
} catch (const Error&) {
  if (modes_.usesCuda() && findNewGpuFailure()) {
    host_->log({LogLevel::Error, index_, "pyplex", gpuFailure()});
  }
  throw;
}

Value Engine::callBridge(const Operation& operation, ArgumentEncoder& arguments) {
  std::optional<Exchange> exchange(*this);
  const PyplexCall call{operation.target != nullptr ? operation.target->pointer() : nullptr,
                        operation.method.data(),
                        operation.method.size(),
                        arguments.arguments(),
                        operation.gradients,
                        operation.wantObject,
                        operation.interruptTarget,
                        operation.model};
  exchange.reset();
  ResultDecoder decoder(*this, &arguments);
  bridge_->call(&call, decoder.receiver());
  return decoder.take();
}

void Engine::applyRegistrations() {
  if (host_->inForkedChild()) return;
  const std::lock_guard lock(registrationMutex_);
  const GilScope gil(*this, Entry::Nested);
  for (const auto& registration : host_->registrations().since(registrationsApplied_.load())) {
    ArgumentEncoder arguments(*this);
    arguments.addText(registration->module);
    if (registration->function) {
      arguments.addText(registration->name).addFunction(registration->function);
    } else {
      arguments.addText(registration->source);
    }
    try {
      callBridge({.method = registration->function ? "register_function" : "register_source"},
                 arguments);
    } catch (const PythonError& error) {
      // The next operation tries again.
      if (isTransient(error)) throw;
      // It must not fail this call, which is someone else's, and every later one.
      host_->log({LogLevel::Error, index_, "pyplex",
                  "cannot register in '" + registration->module + "': " + error.what()});
    }
    registrationsApplied_.store(registration->version, std::memory_order_release);
  }
}

void Engine::watchForInterrupt(PyplexInterruptTarget& target, bool isOn) {
  const GilScope gil(*this, Entry::Nested);
  if (!bridge_->watchForInterrupt(&target, isOn)) throw Error("Python cannot watch the call");
}

std::vector<loader::LibraryInfo> Engine::libraries() const {
  // A thread may have stopped in the middle of a load.
  if (hasCrashed()) throwClosed();
  return namespace_->libraries();
}

void Engine::releaseLater(PyplexGarbage garbage) noexcept {
  if (releaseQueue_.add(garbage)) requestFlush();
}

void Engine::flushWithGil() noexcept {
  if (releaseQueue_.flush(*bridge_)) namespace_->trim();
}

void Engine::flush() {
  const GilScope gil(*this, Entry::TopLevel);
  flushWithGil();
}

void Engine::restHeap() noexcept {
  if (namespace_) loader::detail::restHeap(*namespace_);
}

Obj Engine::findReplica(std::uint64_t id, std::size_t number) const {
  const std::lock_guard lock(replicaMutex_);
  const auto found = replicas_.find(id);
  return found != replicas_.end() ? found->second[number] : Obj();
}

Obj Engine::keepReplica(std::uint64_t id, std::size_t number, Obj replica) {
  Access::ref(replica)->markAsReplica();
  const std::lock_guard lock(replicaMutex_);
  if (entries_.isClosed()) return replica;
  Obj& kept = replicas_.try_emplace(id, replicasOfEach()).first->second[number];
  if (!kept) kept = replica;
  return kept;
}

void Engine::dropReplicas() noexcept {
  decltype(replicas_) dropped;
  const std::lock_guard lock(replicaMutex_);
  dropped.swap(replicas_);
}

void Engine::dropReplica(std::uint64_t id) noexcept {
  // Declared first, so that it is destroyed after the lock is released.
  decltype(replicas_)::node_type dropped;
  const std::lock_guard lock(replicaMutex_);
  dropped = replicas_.extract(id);
}

}  // namespace pyplex::detail
