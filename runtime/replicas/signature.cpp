#include "runtime/replicas/signature.h"

#include <pyplex/errors.h>

#include "runtime/scheduler/thread_lease.h"
#include "runtime/values/access.h"

namespace pyplex::detail {
namespace {

/// Empty for "text".
std::optional<DType> dtypeCalled(std::string_view name) {
  for (int number = 0; number <= static_cast<int>(DType::Float64); ++number) {
    if (dtypeName(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  return std::nullopt;
}

/// Empty unless all of their types are known.
std::vector<Signature::Output> arraysIn(const Value& described) {
  std::vector<Signature::Output> arrays;
  for (const Value& array : described.toList()) {
    Signature::Output added{array[0].toString(), dtypeCalled(array[1].toString())};
    if (!added.dtype && array[1] != Value("text")) return {};
    for (const Value& size : array[2].toList()) added.shape.push_back(size.toInt());
    arrays.push_back(std::move(added));
  }
  return arrays;
}

}  // namespace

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
  signature.outputs = arraysIn(description[2]);
  for (const auto& [name, value] : description[3].toDict()) {
    signature.example.emplace_back(name.toString(), value);
  }
  signature.batchRows = static_cast<std::size_t>(description[4].toInt());
  signature.inputs = arraysIn(description[5]);
  signature.yields = description[6].toBool();
  return signature;
}

}  // namespace pyplex::detail
