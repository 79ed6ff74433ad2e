// Takes the place of this folder's other files in a build without gRPC.
#include <pyplex/errors.h>

#include "server/grpc/listener.h"

namespace pyplex::server {

std::unique_ptr<RpcListener> listenForRpcs(const Service&, std::size_t, const TlsCredentials*) {
  throw Error("--grpc-port needs a build with gRPC, and this one has PYPLEX_BUILD_GRPC off");
}

}  // namespace pyplex::server
