#include "runtime/python/bridge.h"

#include <pyplex/errors.h>

namespace pyplex::detail {

const PyplexBridge& loadBridge(loader::Namespace& into, const std::string& path) {
  const PyplexBridge* bridge = into.load(path).symbol<decltype(pyplexBridge)>("pyplexBridge")();
  if (bridge->version != kPyplexBridgeVersion) {
    throw StartError(path + " belongs to another version of pyplex. Rebuild it");
  }
  return *bridge;
}

}  // namespace pyplex::detail
