#include "runtime/replica_set.h"

#include <pyplex/errors.h>

#include <utility>

#include "runtime/access.h"
#include "runtime/core.h"
#include "runtime/hold.h"
#include "runtime/instance.h"
#include "runtime/message.h"

namespace pyplex::detail {
namespace {

std::atomic<std::uint64_t> lastId{0};

}  // namespace

ReplicatedObj replicate(const std::weak_ptr<Core>& core, MakeReplica make) {
  if (!make) throw InvalidArgument("replicate needs a function that makes the object");
  std::shared_ptr<Core> owner = core.lock();
  if (!owner) throwShutdown();
  return Access::makeReplicated(std::make_shared<ReplicaSet>(std::move(owner), std::move(make)));
}

ReplicaSet::ReplicaSet(std::shared_ptr<Core> core, MakeReplica make)
    : core_(std::move(core)), make_(std::move(make)), id_(++lastId) {}

ReplicaSet::~ReplicaSet() {
  try {
    unload();
  } catch (const std::bad_alloc&) {
    // The replicas stay until their interpreters end.
    return;
  }
}

void ReplicaSet::checkOwns(const Instance& instance) const {
  if (&instance.core() == core_.get()) return;
  throw SessionError("the ReplicatedObj and the interpreter belong to different managers");
}

Obj ReplicaSet::replica(Hold& hold) const {
  Instance& instance = hold.instance();
  if (Obj found = instance.findReplica(id_)) return found;
  checkOwns(instance);
  InterpreterSession session = hold.share();
  Obj made = make_(session);
  if (!session.isOwner(made)) {
    throw SessionError("a replica must be an object of the session that it was asked for in");
  }
  return instance.keepReplica(id_, std::move(made));
}

Value ReplicaSet::call(Hold& hold, const ReplicaCall& call, const Args& args,
                       const Kwargs& kwargs) const {
  Instance& instance = hold.instance();
  instance.slot().calls.fetch_add(1, std::memory_order_relaxed);
  try {
    const Obj target = replica(hold);
    const Operation operation{Access::ref(target).get(), call.method, call.wantObject,
                              call.recordGradients ? PyplexGradients::On : PyplexGradients::Off,
                              call.interruptTarget};
    return instance.run(hold, operation, Message(instance).addAll(args, kwargs));
  } catch (...) {
    instance.slot().errors.fetch_add(1, std::memory_order_relaxed);
    throw;
  }
}

void ReplicaSet::unload() const {
  if (core_->home().wasLeft()) return;
  core_->warmUps().forget(*this);
  for (const auto& instance : core_->everyInstance()) instance->dropReplica(id_);
}

void ReplicaSet::unload(Instance& instance) const {
  checkOwns(instance);
  instance.dropReplica(id_);
}

}  // namespace pyplex::detail
