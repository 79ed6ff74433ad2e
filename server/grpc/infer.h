// The methods that call a model. Each returns at once, and reports any failure through `rpc`.
#pragma once

#include <memory>

#include "server/grpc/rpc.h"
#include "server/service/service.h"

namespace pyplex::server {

/// ModelInfer, once its message has come. Throws RequestError if that names no model that serves.
void serveInferCall(const Service& service, const std::shared_ptr<Rpc>& rpc, Request request);
/// ModelStreamInfer, which takes any number of requests.
void serveInferStream(const Service& service, const std::shared_ptr<Rpc>& rpc);

}  // namespace pyplex::server
