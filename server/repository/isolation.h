// Whether a model shares its interpreters.
//
// Only loading a model shows whether its code changes the whole interpreter. So it first loads in
// one shared interpreter, which serves nothing else meanwhile. If it has side effects there, it
// keeps the pool if no other model uses it. Otherwise a fresh interpreter takes the place of that
// one, and the model starts again in a pool of its own.
//
// An interpreter with several sessions would go on serving in the others. So there the model is
// first tried in one interpreter that is started for the purpose.
#pragma once

#include <pyplex/package.h>

#include <functional>
#include <string>

#include "server/pools/interpreter_pools.h"
#include "server/repository/config.h"

namespace pyplex::server {

/// Reads a model's files for a pool, and returns the function that loads its first replica there.
/// That one runs while the thread holds a session, and must pass its argument on to Package::load.
using PrepareLoad = std::function<std::function<void(decltype(LoadOptions::onSideEffect))>(
    const InterpreterManager& manager)>;

/// Returns the pool in which the model has loaded. It may have been tried in another before.
PoolUse loadInSuitablePool(InterpreterPools& pools, const std::string& name,
                           const ModelConfig& config, const PrepareLoad& prepare);

}  // namespace pyplex::server
