// What an engine does when its native code crashes. The loader stops that code, and each thread
// that was inside it stays there for good.

#include <pyplex/errors.h>

#include <utility>

#include "loader/crash_hook.h"
#include "loader/thread_hook.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/shared_lock_mark.h"
#include "runtime/engine/signal_stack.h"

namespace pyplex::detail {

void Engine::containCrashes() {
  loader::detail::setNewThreadHook(ensureSignalStack);
  ensureSignalStack();
  const auto beforeStop = [weak = weak_from_this()](std::string cause) {
    const std::shared_ptr<Engine> self = weak.lock();
    if (!self) return;
    self->crashCause_ = std::move(cause);
    self->exchanges_.close();
    self->close();
    self->stackSource_.detach();
  };
  const auto afterStop = [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->cleanUpAfterCrash();
  };
  // The host's code may hold locks of its own, so its frames must not stay on a stack for good.
  const auto mayStop = []() noexcept {
    return Host::isOutsideCalls() && SharedLockMark::isAbsent();
  };
  loader::detail::containCrashes(*namespace_, {mayStop, beforeStop, afterStop});
}

void Engine::cleanUpAfterCrash() noexcept {
  exchanges_.waitUntilEmpty();
  releaseQueue_.close();
  onCrash();
  dropReplicas();
  hostRefs_->dropAfterFinalizing();
  releaseMemory(MemoryUser::Result);
}

std::string Engine::describeCrash() const {
  return "interpreter " + std::to_string(index_) + " crashed with " + crashCause_;
}

void Engine::throwClosed() const {
  if (hasCrashed()) throw InterpreterCrashed(describeCrash());
  throwShutdown();
}

Engine::Exchange::Exchange(Engine& engine) {
  if (engine.options().crashes.contain && !pass_.emplace(engine.exchanges_)) engine.throwClosed();
}

}  // namespace pyplex::detail
