// What the tests that run models share.
#pragma once

#include <pyplex/pyplex.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tests/packages/support.h"
#include "tests/support/support.h"

namespace pyplex::testing {

/// Loads it in torchManager().
ReplicatedObj loadModel(const std::string& name);

/// What make_models.py gave the models.
Tensor input();

/// Calls the replica in each of the manager's interpreters.
std::vector<Value> callEverywhere(const ReplicatedObj& model,
                                  const InterpreterManager& manager = torchManager());

/// Whether every replica answers as stock torch did for the model at `path`.
::testing::AssertionResult matchesStock(const ReplicatedObj& model, const std::string& path,
                                        const InterpreterManager& manager = torchManager());

/// Evaluates a Python expression in which `x` is `object`.
Value evaluate(const InterpreterSession& session, const Obj& object, const std::string& expression);

/// Waits until no memory file with this label is open or mapped, and says whether that came.
bool isFreedSoon(std::string_view label);

}  // namespace pyplex::testing
