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
  for (const Value& output : description[2].toList()) {
    Signature::Output& added =
        signature.outputs.emplace_back(Signature::Output{output[0].toString()});
    for (int number = 0; number <= static_cast<int>(DType::Float64); ++number) {
      const auto dtype = static_cast<DType>(number);
      if (dtypeName(dtype) == output[1].toString()) added.dtype = dtype;
    }
    for (const Value& size : output[2].toList()) added.shape.push_back(size.toInt());
  }
  for (const auto& [name, value] : description[3].toDict()) {
    signature.example.emplace_back(name.toString(), value);
  }
  signature.batchRows = static_cast<std::size_t>(description[4].toInt());
  return signature;
}

}  // namespace pyplex::detail
