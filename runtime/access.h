// The runtime's way into the private parts of the public classes.
#pragma once

#include <pyplex/replicated_obj.h>
#include <pyplex/session.h>
#include <pyplex/value.h>

namespace pyplex::detail {

struct Access {
  static Obj makeObj(std::shared_ptr<ObjectRef> ref) noexcept {
    Obj object;
    object.ref_ = std::move(ref);
    return object;
  }
  static const std::shared_ptr<ObjectRef>& ref(const Obj& object) noexcept { return object.ref_; }
  /// For a Value of kind Object.
  static const std::shared_ptr<ObjectRef>& ref(const Value& value) {
    return std::get<std::shared_ptr<ObjectRef>>(value.data_);
  }

  static const std::shared_ptr<void>& owner(const Tensor& tensor) noexcept;

  /// Takes over one use of the hold.
  static InterpreterSession makeSession(Hold& hold) noexcept { return InterpreterSession(&hold); }
  static Hold* hold(const InterpreterSession& session) noexcept { return session.hold_; }
  static void setSelf(InterpreterSession& session, Obj self) noexcept {
    session.self_ = std::move(self);
  }

  static Interpreter makeInterpreter(std::shared_ptr<Instance> instance) noexcept {
    Interpreter interpreter;
    interpreter.instance_ = std::move(instance);
    return interpreter;
  }
  static Instance& instance(const Interpreter& interpreter) noexcept {
    return *interpreter.instance_;
  }

  static ReplicatedObj makeReplicated(std::shared_ptr<ReplicaSet> replicas) noexcept {
    ReplicatedObj object;
    object.replicas_ = std::move(replicas);
    return object;
  }
  /// Throws InvalidArgument if the object refers to nothing.
  static ReplicaSet& replicas(const ReplicatedObj& object);
  static const std::string& method(const ReplicatedObj& object) noexcept { return object.method_; }
};

/// A further session on the object's interpreter. Throws SessionError if this thread has none.
InterpreterSession sessionFor(const Obj& object);

}  // namespace pyplex::detail
