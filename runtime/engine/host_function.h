// The host's functions, in the form that the bridge calls.
#pragma once

#include <pyplex/value.h>

#include <memory>

#include "interpreter/bridge_abi.h"

namespace pyplex::detail {

class Engine;
class HostRefs;

/// Wraps a function so that `caller`'s Python can call it.
PyplexFunction* exportFunction(Engine& caller, HostRefs& refs, HostFunction function);
/// Frees one that the bridge did not take. It may be null.
void destroyUnusedFunction(PyplexFunction* function) noexcept;

/// A HostFunction that does nothing, through which Python can share in owning something of ours,
/// until it is finalised.
struct KeepAlive {
  Value operator()(const Args& /*args*/, const Kwargs& /*kwargs*/) const noexcept { return {}; }
  std::shared_ptr<const void> owned;
};

}  // namespace pyplex::detail
