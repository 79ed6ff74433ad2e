// What each gRPC method does: the Open Inference Protocol's, Triton's and the health service's.
#pragma once

#include <memory>

#include "server/grpc/rpc.h"
#include "server/service/service.h"

namespace pyplex::server {

/// Takes a new call, on a network thread. It never waits.
void serveRpc(const Service& service, const std::shared_ptr<Rpc>& rpc);

}  // namespace pyplex::server
