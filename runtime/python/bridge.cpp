#include "runtime/python/bridge.h"

#include <pyplex/errors.h>

#include <string_view>

#include "bridge_stamp.h"

namespace pyplex::detail {

const PyplexBridge& loadBridge(loader::Namespace& into, const std::string& path) {
  const PyplexBridge* bridge = into.load(path).symbol<decltype(pyplexBridge)>("pyplexBridge")();
  if (bridge->version != kPyplexBridgeVersion ||
      std::string_view(bridge->stamp) != kPyplexBridgeStamp) {
    throw StartError(path + " is stale: it was built from other sources than this libpyplex. " +
                     "Run `scripts/build --python EXE` with that Python, or install the bridge " +
                     "and libpyplex from one build");
  }
  return *bridge;
}

}  // namespace pyplex::detail
