#include "runtime/replicas/replica_set.h"

#include <pyplex/errors.h>

#include <utility>

#include "runtime/replicas/warm_up.h"
#include "runtime/scheduler/thread_lease.h"
#include "runtime/scheduler/worker.h"
#include "runtime/values/access.h"

namespace pyplex::detail {
namespace {

std::atomic<std::uint64_t> lastSetId{0};

}  // namespace

ReplicatedObj Replicator::replicate(MakeReplica make, ReplicaTraits traits) const {
  if (!make) throw InvalidArgument("replicate needs a function that makes the object");
  const auto set = std::make_shared<ReplicaSet>(*this, std::move(make), traits);
  return Access::makeReplicated({set.get(), [set](ReplicaSet*) { set->drop(); }});
}

CallRequest ReplicaSet::request(const ReplicatedObj& object, ReplicaWork work, Deadline deadline) {
  const std::shared_ptr<ReplicaSet>& handle = Access::replicas(object);
  return {.work = [set = handle->shared_from_this(), work = std::move(work)](
                      ThreadLease& lease,
                      PyplexInterruptTarget* target) { return work(*set, lease, target); },
          .deadline = deadline,
          .keepAlive = handle};
}

CallRequest ReplicaSet::request(const ReplicatedObj& object, ReplicaWork work,
                                const CallOptions& options) {
  CallRequest made = request(object, std::move(work), options.deadline);
  made.setOptions(Access::replicas(object)->lane(), options);
  made.kind = Access::method(object);
  return made;
}

Value ReplicaSet::run(const ReplicatedObj& object, ReplicaWork work, Deadline deadline) {
  ReplicaSet& set = *Access::replicas(object);
  if (deadline) {
    return ScheduledCall::start(set.scheduler(), request(object, std::move(work), deadline))
        ->wait();
  }
  const InterpreterSession session = set.scheduler().reuseOrAcquire();
  return work(set, *Access::lease(session), nullptr);
}

ReplicaSet::ReplicaSet(Replicator replicator, MakeReplica make, ReplicaTraits traits)
    : replicator_(std::move(replicator)),
      traits_(traits),
      id_(++lastSetId),
      make_(std::make_shared<const MakeReplica>(std::move(make))) {}

void ReplicaSet::checkOwns(const Worker& worker) const {
  if (&worker.scheduler() == &scheduler()) return;
  throw SessionError("the ReplicatedObj and the interpreter belong to different managers");
}

Obj ReplicaSet::replica(ThreadLease& lease) {
  Worker& worker = lease.worker();
  if (!traits_.isShared) lease.requireSeat();
  const std::size_t own = traits_.isShared ? 0 : worker.replicaNumber(lease.seat());
  if (Obj found = worker.findReplica(id_, own)) return found;
  checkOwns(worker);
  if (model() == 0) return make(lease, own);
  // A load has the interpreter to itself. So it makes every session's replica, and none of them
  // has to wait later for the model's own calls to end.
  const ModelGate::Pass pass = lease.passGate(model(), ModelGate::Purpose::Load);
  Obj result;
  for (std::size_t number = 0; number < worker.replicasOfEach(); ++number) {
    lease.loadingReplica = number;
    Obj one = worker.findReplica(id_, number);
    if (!one) one = make(lease, number);
    if (number == own) result = std::move(one);
  }
  return result;
}

Obj ReplicaSet::make(ThreadLease& lease, std::size_t number) {
  Worker& worker = lease.worker();
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const MakeReplica> function = make_;
  lock.unlock();
  if (!function) throw ShutdownError("the ReplicatedObj has been dropped");

  InterpreterSession session = lease.share();
  Obj made = (*function)(session);
  if (!session.isOwner(made)) {
    throw SessionError("a replica must be an object of the session that it was asked for in");
  }
  const std::lock_guard keeping(mutex_);
  if (!make_) return made;
  const std::weak_ptr<Worker>& holder = worker.slot().worker;
  std::erase_if(holders_, [&](const std::weak_ptr<Worker>& other) {
    return other.expired() || !(other.owner_before(holder) || holder.owner_before(other));
  });
  holders_.push_back(holder);
  return worker.keepReplica(id_, number, std::move(made));
}

Value ReplicaSet::call(ThreadLease& lease, const ReplicaCall& call, const Args& args,
                       const Kwargs& kwargs) {
  Worker& worker = lease.worker();
  lease.seat().calls.fetch_add(1, std::memory_order_relaxed);
  try {
    const Obj target = replica(lease);
    const Operation operation{Access::ref(target).get(),
                              call.method,
                              call.wantObject,
                              call.recordGradients ? PyplexGradients::On : PyplexGradients::Off,
                              call.interruptTarget,
                              model()};
    return lease.run(operation, ArgumentEncoder(worker).addAll(args, kwargs));
  } catch (...) {
    lease.seat().errors.fetch_add(1, std::memory_order_relaxed);
    throw;
  }
}

void ReplicaSet::unload() noexcept {
  if (scheduler().host().inForkedChild()) return;
  warmUps().forget(*this);
  std::vector<std::weak_ptr<Worker>> holders;
  {
    const std::lock_guard lock(mutex_);
    holders.swap(holders_);
  }
  for (const auto& holder : holders) {
    if (const auto worker = holder.lock()) worker->dropReplica(id_);
  }
}

void ReplicaSet::unload(Worker& worker) const {
  checkOwns(worker);
  if (!scheduler().host().inForkedChild()) worker.dropReplica(id_);
}

void ReplicaSet::drop() noexcept {
  if (scheduler().host().inForkedChild()) return;
  std::shared_ptr<const MakeReplica> dropped;
  {
    const std::lock_guard lock(mutex_);
    dropped.swap(make_);
  }
  unload();
}

}  // namespace pyplex::detail
