// Keeping what a model's code does as it loads apart from other models.
#pragma once

#include <pyplex/package.h>

#include "runtime/replicas/replica_set.h"

namespace pyplex::detail {

/// Runs `make` with the torch settings of `model`, as in PyplexCall. `onSideEffect` may be empty.
/// With `repeatsImports`, each of an interpreter's replicas runs the model's modules anew.
MakeReplica watchingSideEffects(MakeReplica make, std::uint64_t model, bool repeatsImports,
                                decltype(LoadOptions::onSideEffect) onSideEffect);

}  // namespace pyplex::detail
