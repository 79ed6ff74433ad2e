// Shares the weights of a model that reads them itself. Its Python half is _pyplex.sharing.
#pragma once

#include <pyplex/replicated_obj.h>

#include <memory>

#include "runtime/archive/archive.h"

namespace pyplex::detail {

/// Runs `first` on each replica, and then moves its tensors onto memory that replicas share,
/// copy-on-write. `warn` takes a message.
ReplicaSetUp shareAfter(ReplicaSetUp first, std::shared_ptr<const archive::Archive> archive,
                        HostFunction warn);

}  // namespace pyplex::detail
