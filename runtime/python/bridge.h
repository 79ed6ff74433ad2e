// Loading the bridge, which is our code inside an interpreter.
#pragma once

#include <pyplex/loader.h>

#include <string>

#include "interpreter/bridge_abi.h"

namespace pyplex::detail {

/// The namespace must have its libpython. Throws StartError for a bridge from another build.
const PyplexBridge& loadBridge(loader::Namespace& into, const std::string& path);

}  // namespace pyplex::detail
