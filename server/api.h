#pragma once

#include <atomic>

#include "server/http/message.h"
#include "server/models/registry.h"
#include "server/protocol/route.h"
#include "server/support/workers.h"

namespace pyplex::server {

/// The HTTP endpoints.
class Api final : public Handler {
 public:
  struct Parts {
    const ServerOptions& options;
    Metrics& metrics;
    const BodyBudget& bodies;
    Environments& environments;
    Registry& registry;
    /// For work that would hold up a network thread.
    Workers& workers;
    /// The one thread that changes the registry.
    Workers& loader;
  };

  explicit Api(Parts parts) : parts_(parts) {}

  /// From now on the server says that it is not ready, though it still serves.
  void announceStop() noexcept { isStopping_ = true; }

  std::optional<Response> screen(const Request& request) override;
  void handle(Request request, Reply reply) override;
  void sent(Status status) noexcept override;

 private:
  bool isAuthorized(const Request& request) const;
  Response get(const Route& route) const;
  Response postToRepository(const Route& route, Request& request) const;
  Response live() const;
  Response ready() const;
  Response modelReady(const Route& route) const;
  Response metrics() const;

  const Parts parts_;
  std::atomic<bool> isStopping_{false};
};

}  // namespace pyplex::server
