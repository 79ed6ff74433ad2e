// A lease on one interpreter. Include <multipy/runtime/deploy.h>.
#pragma once

#include <multipy/runtime/obj.h>
#include <multipy/runtime/pool.h>

#include <utility>

namespace torch::deploy {

struct ReplicatedObj;

/// Only the thread that acquired it may use it.
struct InterpreterSession {
  /// The replica, in a session from a ReplicatedObj, and the importer, in one from a Package.
  Obj self;

  Obj global(const char* module, const char* name) const {
    return Obj(session_.global(module, name));
  }

  Obj fromIValue(const at::IValue& value) const {
    return Obj(session_.fromValue(pyplex::fromIValue(value)));
  }

  /// Whether `object` lives in this session's interpreter.
  bool isOwner(const Obj& object) const noexcept { return session_.isOwner(object.native()); }

  // replicated_obj.h defines these two.
  inline Obj fromMovable(const ReplicatedObj& object) const;
  inline ReplicatedObj createMovable(const Obj& object) const;

  const pyplex::InterpreterSession& native() const noexcept { return session_; }

 private:
  friend class Interpreter;
  friend struct InterpreterManager;
  friend struct Package;
  friend struct ReplicatedObj;

  InterpreterSession(pyplex::InterpreterSession session, pyplex::detail::MultipyPoolRef pool)
      : self(session.self()), session_(std::move(session)), pool_(std::move(pool)) {}

  pyplex::InterpreterSession session_;
  pyplex::detail::MultipyPoolRef pool_;
};

}  // namespace torch::deploy
