// ReplicatedObj::signature. Its Python half is the module _pyplex.signatures.
#pragma once

#include "runtime/replicas/replica_set.h"

namespace pyplex::detail {

Signature signatureOf(const ReplicatedObj& object, Deadline deadline);

}  // namespace pyplex::detail
