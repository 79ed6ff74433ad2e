// An object with a replica in each interpreter. Include <multipy/runtime/deploy.h>.
#pragma once

#include <multipy/runtime/interpreter.h>
#include <multipy/runtime/session.h>

#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace torch::deploy {

/// Any thread may use it, and copies share the replicas. Its calls run with gradients off.
struct ReplicatedObj {
  ReplicatedObj() = default;

  at::IValue operator()(at::ArrayRef<at::IValue> args) const {
    return pyplex::toIValue(object_(pyplex::toArgs(args)));
  }

  at::IValue callKwargs(const std::vector<at::IValue>& args,
                        const std::unordered_map<std::string, at::IValue>& kwargs) const {
    return pyplex::toIValue(object_(pyplex::toArgs(args), pyplex::toKwargs(kwargs)));
  }

  at::IValue callKwargs(const std::unordered_map<std::string, at::IValue>& kwargs) const {
    return callKwargs({}, kwargs);
  }

  bool hasattr(const char* name) const { return object_.hasattr(name); }

  /// A session whose `self` is the replica in that interpreter, or else in a free one.
  InterpreterSession acquireSession(const Interpreter* interpreter = nullptr) const {
    if (!object_) throw pyplex::InvalidArgument("the ReplicatedObj refers to nothing");
    InterpreterSession session = interpreter != nullptr
                                     ? interpreter->acquireSession()
                                     : InterpreterSession(pool_->manager().acquire(), pool_);
    session.self = toObj(&session);
    return session;
  }

  Obj toObj(const InterpreterSession* session) const {
    return Obj(required(session).native().fromMovable(object_));
  }

  /// Frees the replica in that interpreter, or else all of them. A later use loads them again.
  void unload(const Interpreter* interpreter = nullptr) const {
    if (interpreter == nullptr) return object_.unload();
    object_.unload(interpreter->native());
  }

  const pyplex::ReplicatedObj& native() const noexcept { return object_; }

 private:
  friend struct InterpreterManager;
  friend struct InterpreterSession;
  friend struct Package;

  ReplicatedObj(pyplex::ReplicatedObj object, pyplex::detail::MultipyPoolRef pool)
      : object_(std::move(object)), pool_(std::move(pool)) {}

  static const InterpreterSession& required(const InterpreterSession* session) {
    if (session == nullptr) throw pyplex::InvalidArgument("the InterpreterSession is null");
    return *session;
  }

  /// Pickles `object`, to be replicated in the interpreters of `pool`.
  static ReplicatedObj pickle(const Obj& object, const InterpreterSession* session,
                              const pyplex::detail::MultipyPoolRef& pool) {
    if (!required(session).isOwner(object)) {
      throw pyplex::SessionError(
          "createMovable was given an Obj that does not live in the session's interpreter");
    }
    return {pool->manager().createMovable(object.native()), pool};
  }

  pyplex::ReplicatedObj object_;
  pyplex::detail::MultipyPoolRef pool_;
};

inline Obj InterpreterSession::fromMovable(const ReplicatedObj& object) const {
  return object.toObj(this);
}

inline ReplicatedObj InterpreterSession::createMovable(const Obj& object) const {
  return ReplicatedObj::pickle(object, this, pool_);
}

}  // namespace torch::deploy
