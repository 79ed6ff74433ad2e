// createMovable. Its Python half is the module _pyplex.movables.
#pragma once

#include "runtime/replicas/replica_set.h"

namespace pyplex::detail {

ReplicatedObj createMovable(const Replicator& replicator, const Obj& object, ReplicaSetUp setUp);

}  // namespace pyplex::detail
