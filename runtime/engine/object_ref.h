#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "interpreter/bridge_abi.h"
#include "runtime/engine/engine.h"

namespace pyplex::detail {

/// Owns a reference to a Python object or tensor. Any thread may destroy it, and never waits for
/// the GIL: the interpreter releases the reference later.
class ObjectRef {
 public:
  ObjectRef(std::shared_ptr<Engine> engine, PyplexGarbage held)
      : engine_(std::move(engine)), pointer_(held.pointer), kind_(held.kind) {
    if (held.kind == PyplexGarbageKind::Tensor) engine_->retainMemory(Engine::MemoryUser::Result);
  }
  ObjectRef(const ObjectRef&) = delete;
  ObjectRef& operator=(const ObjectRef&) = delete;
  ~ObjectRef() {
    const PyplexGarbageKind kind = kind_.load(std::memory_order_relaxed);
    engine_->releaseLater({kind, pointer_});
    if (kind == PyplexGarbageKind::Tensor) engine_->releaseMemory(Engine::MemoryUser::Result);
  }

  Engine& engine() const noexcept { return *engine_; }
  void* pointer() const noexcept { return pointer_; }

  /// Asks for reference cycles to be collected when this one is released.
  void markAsReplica() noexcept {
    kind_.store(PyplexGarbageKind::Replica, std::memory_order_relaxed);
  }

 private:
  std::shared_ptr<Engine> engine_;
  void* pointer_;
  std::atomic<PyplexGarbageKind> kind_;
};

}  // namespace pyplex::detail
