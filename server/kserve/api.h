// What each of the protocol's endpoints does.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "base/task_queue.h"
#include "server/http/message.h"
#include "server/json/reader.h"
#include "server/kserve/route.h"
#include "server/repository/model_manager.h"

namespace pyplex::server {

/// Any thread may call it. It must outlive the tasks that it posts.
class Api final : public Handler {
 public:
  struct Services {
    const ServerOptions& options;
    Metrics& metrics;
    const BodyBudget& bodies;
    const BodyBudget& responses;
    InterpreterPools& pools;
    ModelManager& models;
    /// For work that would hold up a network thread.
    base::TaskQueue& workers;
  };

  explicit Api(Services services) : services_(services) {}

  /// From now on the server says that it is not ready, though it still serves.
  void announceStop() noexcept { isStopping_ = true; }

  std::optional<Response> checkHeaders(const Request& request) override;
  void handle(Request request, Reply reply) override;
  Response responseTo(const std::exception& error) override;
  void sent(Status status) noexcept override;

 private:
  /// An endpoint that may block. It is given the members of the request's JSON object, and either
  /// replies or throws.
  using SlowEndpoint = void (Api::*)(const Route&, const Json::Members&, const Reply&) const;

  bool isAuthorized(const Request& request) const;
  /// Has a worker parse the body and run the endpoint.
  void runOnWorker(SlowEndpoint endpoint, const Route& route, Request request, const Reply& reply);

  Response live() const;
  Response ready() const;
  Response modelReady(const Route& route) const;
  Response metrics() const;
  void index(const Route& route, const Json::Members& members, const Reply& reply) const;
  void load(const Route& route, const Json::Members& members, const Reply& reply) const;
  void unload(const Route& route, const Json::Members& members, const Reply& reply) const;

  const Services services_;
  std::atomic<bool> isStopping_{false};
};

}  // namespace pyplex::server
