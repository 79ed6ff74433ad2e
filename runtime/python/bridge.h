// Loading the bridge, which is our code inside an interpreter.
#pragma once

#include <pyplex/loader.h>

#include <string>

#include "interpreter/bridge_abi.h"

namespace pyplex::detail {

/// libpython must be in the namespace already. Throws StartError if the bridge's stamp is not ours.
const PyplexBridge& loadBridge(loader::Namespace& into, const std::string& path);

}  // namespace pyplex::detail
