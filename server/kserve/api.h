// What each HTTP endpoint does.
#pragma once

#include "server/http/message.h"
#include "server/json/reader.h"
#include "server/kserve/route.h"
#include "server/service/service.h"

namespace pyplex::server {

/// Any thread may call it. It must outlive the tasks that it posts.
class Api final : public Handler {
 public:
  explicit Api(const Service& service) : service_(service) {}

  std::optional<Response> checkHeaders(const Request& request) override;
  void handle(Request request, Reply reply) override;
  Response responseTo(const std::exception& error) override;
  void sent(Status status) noexcept override;

 private:
  /// An endpoint that may block. It is given the members of the request's JSON object, and either
  /// replies or throws.
  using SlowEndpoint = void (Api::*)(const Route&, const Json::Members&, const Reply&) const;

  /// It either replies or throws.
  void serve(const Route& route, Request request, const Reply& reply) const;
  /// Has a worker parse the body and run the endpoint.
  void runOnWorker(SlowEndpoint endpoint, const Route& route, Request request,
                   const Reply& reply) const;

  Response modelReady(const Route& route) const;
  Response metrics() const;
  void index(const Route& route, const Json::Members& members, const Reply& reply) const;
  void load(const Route& route, const Json::Members& members, const Reply& reply) const;
  void unload(const Route& route, const Json::Members& members, const Reply& reply) const;

  const Service& service_;
};

}  // namespace pyplex::server
