// What stands behind a ReplicatedObj: a way to make the object, in any interpreter.
#pragma once

#include <pyplex/replicated_obj.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "interpreter/bridge_abi.h"

namespace pyplex::detail {

class Core;

using MakeReplica = std::function<Obj(InterpreterSession&)>;

/// Throws ShutdownError if the core has gone.
ReplicatedObj replicate(const std::weak_ptr<Core>& core, MakeReplica make);

/// A call of a replica, apart from its arguments.
struct ReplicaCall {
  std::string_view method{};
  bool recordGradients = false;
  /// Return a Value of kind Object, and not the result's value.
  bool wantObject = false;
  PyplexInterruptTarget* interruptTarget = nullptr;
};

/// The interpreters keep the replicas, under this set's id. Any thread may call it.
class ReplicaSet : public std::enable_shared_from_this<ReplicaSet> {
 public:
  ReplicaSet(std::shared_ptr<Core> core, MakeReplica make);
  ReplicaSet(const ReplicaSet&) = delete;
  ReplicaSet& operator=(const ReplicaSet&) = delete;
  ~ReplicaSet();

  Core& core() const noexcept { return *core_; }

  /// The replica in the hold's interpreter, made now if there is none.
  Obj replica(Hold& hold) const;
  Value call(Hold& hold, const ReplicaCall& call, const Args& args, const Kwargs& kwargs) const;

  void unload() const;
  void unload(Instance& instance) const;

 private:
  void checkOwns(const Instance& instance) const;

  const std::shared_ptr<Core> core_;
  const MakeReplica make_;
  const std::uint64_t id_;
};

}  // namespace pyplex::detail
