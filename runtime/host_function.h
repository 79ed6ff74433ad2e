#pragma once

#include <pyplex/value.h>

#include "interpreter/bridge_abi.h"

namespace pyplex::detail {

class Instance;
class Loans;

/// Wraps a function so that `caller`'s Python can call it. The result's `dispose` frees it.
PyplexFunction* exportFunction(Instance& caller, Loans& loans, HostFunction function);

}  // namespace pyplex::detail
