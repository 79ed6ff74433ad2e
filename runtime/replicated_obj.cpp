#include <pyplex/errors.h>
#include <pyplex/replicated_obj.h>

#include <utility>

#include "runtime/access.h"
#include "runtime/core.h"
#include "runtime/hold.h"
#include "runtime/job.h"
#include "runtime/replica_set.h"

namespace pyplex {

using detail::Access;
using detail::Job;

detail::ReplicaSet& detail::Access::replicas(const ReplicatedObj& object) {
  if (!object) throw InvalidArgument("the ReplicatedObj refers to nothing");
  return *object.replicas_;
}

namespace {

/// A call that owns all it needs, and so may outlive its caller.
Job::Work callAsWork(ReplicatedObj object, Args args, Kwargs kwargs, const CallOptions& options) {
  return [object = std::move(object), args = std::move(args), kwargs = std::move(kwargs),
          gradients = options.recordGradients](InterpreterSession& session,
                                               PyplexInterruptTarget* target) {
    return Access::replicas(object).call(
        detail::holdOf(session), {Access::method(object), gradients, false, target}, args, kwargs);
  };
}

}  // namespace

Value ReplicatedObj::operator()(const Args& args, const Kwargs& kwargs,
                                const CallOptions& options) const {
  const detail::ReplicaSet& replicas = Access::replicas(*this);
  if (options.deadline) {
    return Job::start(replicas.core(), nullptr, callAsWork(*this, args, kwargs, options),
                      options.deadline)
        ->wait();
  }
  const InterpreterSession session = replicas.core().reuseOrAcquire();
  return replicas.call(*Access::hold(session), {method_, options.recordGradients}, args, kwargs);
}

ReplicatedObj ReplicatedObj::method(std::string_view name) const {
  if (name.empty()) throw InvalidArgument("the method's name is empty");
  ReplicatedObj bound = *this;
  bound.method_ = name;
  return bound;
}

void ReplicatedObj::callAsync(Args args, Kwargs kwargs, const CallOptions& options,
                              ResultCallback done) const {
  if (!done) throw InvalidArgument("callAsync's callback is empty");
  Job::submit(Access::replicas(*this).core(),
              callAsWork(*this, std::move(args), std::move(kwargs), options), options.deadline,
              std::move(done), false);
}

std::future<Value> ReplicatedObj::callAsync(Args args, Kwargs kwargs,
                                            const CallOptions& options) const {
  const auto promise = std::make_shared<std::promise<Value>>();
  std::future<Value> future = promise->get_future();
  const auto fulfil = [promise](Value result, const std::exception_ptr& error) {
    if (error) return promise->set_exception(error);
    promise->set_value(std::move(result));
  };
  Job::submit(Access::replicas(*this).core(),
              callAsWork(*this, std::move(args), std::move(kwargs), options), options.deadline,
              fulfil, true);
  return future;
}

void ReplicatedObj::preload(const CallOptions& options) const {
  detail::ReplicaSet& replicas = Access::replicas(*this);
  replicas.core().warmUps().run(replicas, {}, options.deadline);
}

void ReplicatedObj::warmUp(const Args& args, const Kwargs& kwargs,
                           const CallOptions& options) const {
  detail::ReplicaSet& replicas = Access::replicas(*this);
  replicas.core().warmUps().run(replicas, {true, method_, args, kwargs, options.recordGradients},
                                options.deadline);
}

bool ReplicatedObj::hasattr(std::string_view name) const {
  const InterpreterSession session = Access::replicas(*this).core().reuseOrAcquire();
  return session.fromMovable(*this).hasattr(name);
}

InterpreterSession ReplicatedObj::acquireSession() const {
  InterpreterSession session = Access::replicas(*this).core().reuseOrAcquire();
  Access::setSelf(session, session.fromMovable(*this));
  return session;
}

void ReplicatedObj::unload() const { Access::replicas(*this).unload(); }

void ReplicatedObj::unload(const Interpreter& interpreter) const {
  Access::replicas(*this).unload(Access::instance(interpreter));
}

}  // namespace pyplex
