// What stands behind a ReplicatedObj: a way to make the object, in any interpreter.
#pragma once

#include <pyplex/replicated_obj.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "interpreter/bridge_abi.h"
#include "runtime/scheduler/scheduled_call.h"

namespace pyplex::detail {

class WarmUpList;

using MakeReplica = std::function<Obj(InterpreterSession&)>;

struct ReplicaTraits {
  /// The least time that a new interpreter gets to repeat one of its warm-ups.
  Clock::duration loadTime{};
  /// As in PyplexCall.
  std::uint64_t model = 0;
  /// Whether an interpreter's sessions share one replica.
  bool isShared = false;
};

/// What a manager's replica sets share.
struct Replicator {
  ReplicatedObj replicate(MakeReplica make, ReplicaTraits traits = {}) const;

  std::shared_ptr<Scheduler> scheduler;
  std::shared_ptr<WarmUpList> warmUps;
};

/// A call of a replica, apart from its arguments.
struct ReplicaCall {
  std::string_view method{};
  bool recordGradients = false;
  /// Return a Value of kind Object, and not the result's value.
  bool wantObject = false;
  PyplexInterruptTarget* interruptTarget = nullptr;
};

/// The ReplicatedObjs have a count of their own, and the last of them drops the replicas. Work that
/// may get stuck holds the set through shared_from_this(), which keeps only this object alive.
/// Any thread may call it.
class ReplicaSet : public std::enable_shared_from_this<ReplicaSet> {
 public:
  using ReplicaWork = std::function<Value(ReplicaSet&, ThreadLease&, PyplexInterruptTarget*)>;

  /// A request to run `work`, which keeps the object's replicas until it has its outcome.
  static CallRequest request(const ReplicatedObj& object, ReplicaWork work, Deadline deadline);
  /// The same, for a call in the object's lane.
  static CallRequest request(const ReplicatedObj& object, ReplicaWork work,
                             const CallOptions& options);
  /// Runs `work` in some interpreter, and waits for it.
  static Value run(const ReplicatedObj& object, ReplicaWork work, Deadline deadline);

  ReplicaSet(Replicator replicator, MakeReplica make, ReplicaTraits traits);

  Scheduler& scheduler() const noexcept { return *replicator_.scheduler; }
  const std::shared_ptr<Lane>& lane() const noexcept { return lane_; }
  WarmUpList& warmUps() const noexcept { return *replicator_.warmUps; }
  Clock::duration loadTime() const noexcept { return traits_.loadTime; }
  std::uint64_t model() const noexcept { return traits_.model; }

  /// The replica for the lease's seat, made now if there is none.
  Obj replica(ThreadLease& lease);
  Value call(ThreadLease& lease, const ReplicaCall& call, const Args& args, const Kwargs& kwargs);

  void unload() noexcept;
  void unload(Worker& worker) const;
  /// Unloads for good, and drops the function that makes replicas.
  void drop() noexcept;

 private:
  Obj make(ThreadLease& lease, std::size_t number);
  void checkOwns(const Worker& worker) const;

  const Replicator replicator_;
  const ReplicaTraits traits_;
  const std::uint64_t id_;
  const std::shared_ptr<Lane> lane_ = std::make_shared<Lane>();

  /// Guards make_ and holders_.
  std::mutex mutex_;
  /// Null after drop().
  std::shared_ptr<const MakeReplica> make_;
  /// The interpreters that hold a replica.
  std::vector<std::weak_ptr<Worker>> holders_;
};

}  // namespace pyplex::detail
