#include "runtime/replicas/signature.h"

#include <pyplex/errors.h>

#include "runtime/scheduler/thread_lease.h"
#include "runtime/values/access.h"

namespace pyplex::detail {

Signature signatureOf(const ReplicatedObj& object, Deadline deadline) {
  const auto ask = [method = Access::method(object)](ReplicaSet& replicas, ThreadLease& lease,
                                                     PyplexInterruptTarget*) {
    const InterpreterSession session = lease.share();
    return session.global("_pyplex.signatures", "describe")({replicas.replica(lease), method})
        .toValue();
  };
  const Value description = ReplicaSet::run(object, ask, deadline);
  if (description.isString()) throw InvalidArgument(description.toString());
  Signature signature{.training = description[1].toBool()};
  for (const Value& parameter : description[0].toList()) {
    signature.parameters.push_back({parameter[0].toString(),
                                    static_cast<Signature::Kind>(parameter[1].toInt()),
                                    parameter[2].toString(), parameter[3].toBool()});
  }
  return signature;
}

}  // namespace pyplex::detail
