// One copy of a model's weights on a device, for all of its replicas. The Python half is
// the module _pyplex.placement.
#pragma once

#include <pyplex/package.h>

namespace pyplex::detail {

/// Throws InvalidArgument for a placement that no model could have.
void checkPlacement(const Placement& placement);

/// A set-up for the replicas of one model, which places each and then runs `next`, if there is one.
ReplicaSetUp placeThen(Placement placement, ReplicaSetUp next);

}  // namespace pyplex::detail
