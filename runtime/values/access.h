// The runtime's way into the private parts of the public classes.
#pragma once

#include <pyplex/errors.h>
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

  /// The session takes over one count of the lease.
  static InterpreterSession makeSession(ThreadLease& lease) noexcept {
    return InterpreterSession(&lease);
  }
  static ThreadLease* lease(const InterpreterSession& session) noexcept { return session.lease_; }
  static void setSelf(InterpreterSession& session, Obj self) noexcept {
    session.self_ = std::move(self);
  }

  static Interpreter makeInterpreter(std::shared_ptr<Worker> worker) noexcept {
    Interpreter interpreter;
    interpreter.worker_ = std::move(worker);
    return interpreter;
  }
  static Worker& worker(const Interpreter& interpreter) noexcept { return *interpreter.worker_; }

  static ReplicatedObj makeReplicated(std::shared_ptr<ReplicaSet> replicas) noexcept {
    ReplicatedObj object;
    object.replicas_ = std::move(replicas);
    return object;
  }
  /// Throws InvalidArgument if the object refers to nothing.
  static const std::shared_ptr<ReplicaSet>& replicas(const ReplicatedObj& object) {
    if (!object) throw InvalidArgument("the ReplicatedObj refers to nothing");
    return object.replicas_;
  }
  static CancellationState& state(const Cancellation& cancellation) noexcept {
    return *cancellation.state_;
  }
  static const std::string& method(const ReplicatedObj& object) noexcept { return object.method_; }
};

}  // namespace pyplex::detail
