#include <pyplex/errors.h>
#include <pyplex/replicated_obj.h>

#include <utility>

#include "runtime/replicas/replica_set.h"
#include "runtime/replicas/signature.h"
#include "runtime/replicas/warm_up.h"
#include "runtime/values/access.h"

namespace pyplex {

using detail::Access;
using detail::ReplicaSet;
using detail::ScheduledCall;

namespace {

/// A call that owns all it needs, and so may outlive its caller.
detail::CallRequest requestFor(const ReplicatedObj& object, Args args, Kwargs kwargs,
                               const CallOptions& options) {
  auto work = [method = Access::method(object), args = std::move(args), kwargs = std::move(kwargs),
               gradients = options.recordGradients](
                  ReplicaSet& replicas, detail::ThreadLease& lease, PyplexInterruptTarget* target) {
    return replicas.call(lease, {method, gradients, false, target}, args, kwargs);
  };
  return ReplicaSet::request(object, std::move(work), options);
}

std::vector<Value> runWarmUp(const ReplicatedObj& object, detail::WarmUp warmUp) {
  ReplicaSet& replicas = *Access::replicas(object);
  return replicas.warmUps().run(replicas, std::move(warmUp));
}

}  // namespace

Value ReplicatedObj::operator()(const Args& args, const Kwargs& kwargs,
                                const CallOptions& options) const {
  ReplicaSet& replicas = *Access::replicas(*this);
  if (options.deadline || options.cancellation || options.times) {
    return ScheduledCall::start(replicas.scheduler(), requestFor(*this, args, kwargs, options))
        ->wait();
  }
  const detail::Turn turn(replicas.scheduler(), {replicas.lane().get(), method_, options.priority});
  return replicas.call(turn.lease(), {method_, options.recordGradients}, args, kwargs);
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
  ScheduledCall::submit(Access::replicas(*this)->scheduler(),
                        requestFor(*this, std::move(args), std::move(kwargs), options),
                        std::move(done), ScheduledCall::Callback::Hosts);
}

std::future<Value> ReplicatedObj::callAsync(Args args, Kwargs kwargs,
                                            const CallOptions& options) const {
  std::future<Value> future;
  ScheduledCall::submit(Access::replicas(*this)->scheduler(),
                        requestFor(*this, std::move(args), std::move(kwargs), options),
                        detail::callbackFor(future), ScheduledCall::Callback::Ours);
  return future;
}

void ReplicatedObj::setQueueOptions(const QueueOptions& options) const {
  const ReplicaSet& replicas = *Access::replicas(*this);
  replicas.scheduler().host().requireNoFork();
  replicas.scheduler().pool().configure(*replicas.lane(), options);
}

QueueStats ReplicatedObj::queueStats() const {
  const detail::Lane& lane = *Access::replicas(*this)->lane();
  return {lane.queued, lane.openStreams, lane.shed, lane.cancelled, lane.reruns};
}

void ReplicatedObj::preload(const CallOptions& options) const {
  runWarmUp(*this, {.options = {.deadline = options.deadline}});
}

void ReplicatedObj::warmUp(const Args& args, const Kwargs& kwargs,
                           const CallOptions& options) const {
  runWarmUp(*this, {.method = method_,
                    .samples = {{args, kwargs}},
                    .options = {.deadline = options.deadline,
                                .recordGradients = options.recordGradients}});
}

std::vector<Value> ReplicatedObj::warmUpWith(const std::vector<WarmUpSample>& samples,
                                             const WarmUpOptions& options) const {
  return runWarmUp(*this, {method_, samples, true, options});
}

Signature ReplicatedObj::signature(const CallOptions& options) const {
  return detail::signatureOf(*this, options.deadline);
}

bool ReplicatedObj::hasattr(std::string_view name) const {
  return acquireSession().self().hasattr(name);
}

InterpreterSession ReplicatedObj::acquireSession() const {
  InterpreterSession session = Access::replicas(*this)->scheduler().reuseOrAcquire();
  Access::setSelf(session, session.fromMovable(*this));
  return session;
}

void ReplicatedObj::unload() const { Access::replicas(*this)->unload(); }

void ReplicatedObj::unload(const Interpreter& interpreter) const {
  Access::replicas(*this)->unload(Access::worker(interpreter));
}

}  // namespace pyplex
