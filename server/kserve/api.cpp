#include "server/kserve/api.h"

#include <pyplex/diagnostics.h>
#include <algorithm>

#include "base/text.h"
#include "server/http/compression.h"
#include "server/json/reader.h"
#include "server/json/writer.h"
#include "server/kserve/documents.h"
#include "server/kserve/infer.h"
#include "server/kserve/status.h"
#include "server/telemetry/log.h"

namespace pyplex::server {
namespace {

/// The time that it takes does not reveal how much of a guess was right.
bool equalsInConstantTime(std::string_view guess, std::string_view secret) {
  volatile std::size_t difference = guess.size() ^ secret.size();
  for (std::size_t i = 0; i < guess.size(); ++i) {
    difference = difference | static_cast<unsigned char>(guess[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

Response notFound(const Request& request) {
  return errorResponse(Status::NotFound, "there is nothing at " + base::inQuotes(request.target) +
                                             ". Inference is POST /v2/models/NAME/infer");
}

/// Finishes a probe's JSON object. `key` is true unless there is an obstacle, which is the error.
Response probeResponse(JsonWriter& json, std::string_view key, std::string_view obstacle,
                       ErrorKind kind = ErrorKind::Unavailable) {
  json.key(key).boolean(obstacle.empty());
  if (!obstacle.empty()) json.key("error").string(obstacle);
  return {obstacle.empty() ? Status::Ok : statusOf(kind), json.endObject().take()};
}

}  // namespace

bool Api::isAuthorized(const Request& request) const {
  if (services_.options.token.empty()) return true;
  std::string_view credentials = request.authorization;
  return base::equalsIgnoringCase(base::takeUntil(credentials, ' '), "Bearer") &&
         equalsInConstantTime(base::trimmed(credentials), services_.options.token);
}

std::optional<Response> Api::checkHeaders(const Request& request) {
  const Route route = findRoute(request.target);
  if (route.permission != Permission::None && !isAuthorized(request)) {
    Response response = errorResponse(Status::Unauthorized,
                                      "this server needs the header Authorization: Bearer TOKEN");
    response.addHeader("WWW-Authenticate", "Bearer");
    return response;
  }
  if (route.endpoint == Endpoint::Unknown) return notFound(request);
  const bool takesPost = route.method == Method::Post;
  if (takesPost ? request.method != "POST" : request.method != "GET" && request.method != "HEAD") {
    const std::string allowed = takesPost ? "POST" : "GET, HEAD";
    Response response = errorResponse(Status::MethodNotAllowed, base::inQuotes(request.target) +
                                                                    " takes " + allowed + ", not " +
                                                                    base::inQuotes(request.method));
    response.addHeader("Allow", allowed);
    return response;
  }
  if (route.permission == Permission::AllowLoad && !services_.options.allowLoad) {
    return errorResponse(Status::Forbidden,
                         "loading and unloading over HTTP are off. --allow-load turns them on");
  }
  return std::nullopt;
}

void Api::handle(Request request, Reply reply) try {
  const Route route = findRoute(request.target);
  const auto model = [&] { return services_.models.find(route.model, route.version); };
  switch (route.endpoint) {
    case Endpoint::Unknown:
      return reply(notFound(request));
    case Endpoint::Live:
      return reply(live());
    case Endpoint::Ready:
      return reply(ready());
    case Endpoint::ModelReady:
      return reply(modelReady(route));
    case Endpoint::ServerMetadata:
      return reply({Status::Ok, serverMetadata()});
    case Endpoint::ModelMetadata:
      return reply({Status::Ok, modelMetadata(*model(), services_.models.versionsOf(route.model))});
    case Endpoint::Metrics:
      return reply(metrics());
    case Endpoint::Infer:
      return serveInference(model(), std::move(request), reply, services_.workers,
                            services_.options.maxBodyBytes);
    case Endpoint::Index:
      return runOnWorker(&Api::index, route, std::move(request), reply);
    case Endpoint::Load:
      return runOnWorker(&Api::load, route, std::move(request), reply);
    case Endpoint::Unload:
      return runOnWorker(&Api::unload, route, std::move(request), reply);
  }
} catch (const std::exception& error) {
  reply(responseTo(error));
}

void Api::runOnWorker(SlowEndpoint endpoint, const Route& route, Request request,
                      const Reply& reply) {
  // Shared, because a std::function must be copyable and a Request is not.
  const auto shared = std::make_shared<Request>(std::move(request));
  services_.workers.post(loggingExceptions([this, endpoint, route, reply, shared] {
    try {
      decompress(*shared, services_.options.maxBodyBytes);
      const std::string_view body = base::trimmed(shared->body.view());
      const JsonDocument document(body.empty() ? "{}" : body, "the request");
      // Before the reply, so that the client's next request finds room in the budget.
      shared->share.release();
      (this->*endpoint)(route, document.root().toMembers("the request"), reply);
    } catch (const std::exception& error) {
      shared->share.release();
      reply(responseTo(error));
    }
  }));
}

Response Api::responseTo(const std::exception& error) {
  return errorResponse(describeFailure(error));
}

void Api::sent(Status status) noexcept {
  try {
    services_.metrics.countResponse(static_cast<int>(status));
  } catch (const std::bad_alloc&) {
    return;  // The response matters more than its count.
  }
}

void Api::index(const Route&, const Json::Members& members, const Reply& reply) const {
  const auto ready = findMember(members, "ready");
  reply(
      {Status::Ok, repositoryIndex(services_.models.index(), ready && ready->toBool("\"ready\""))});
}

void Api::unload(const Route& route, const Json::Members&, const Reply& reply) const {
  services_.models.unload(route.model);
  reply({Status::Ok, "{}"});
}

void Api::load(const Route& route, const Json::Members& members, const Reply& reply) const {
  if (const auto parameters = findMember(members, "parameters")) {
    for (const auto& [key, value] : parameters->toMembers("\"parameters\"")) {
      if (key != "config" && !key.starts_with("file:")) continue;
      throw RequestError("the parameter " + base::inQuotes(key) +
                         " is refused: a model is code, so it and " +
                         "its configuration come only from the server's own files");
    }
  }
  services_.models.load(route.model, [reply](const std::string&, const std::exception_ptr& error) {
    try {
      if (error) std::rethrow_exception(error);
      reply({Status::Ok, "{}"});
    } catch (const std::exception& cause) {
      reply(errorResponse(describeFailure(cause)));
    }
  });
}

Response Api::live() const {
  const auto pools = services_.pools.all();
  const bool isLost =
      std::any_of(pools.begin(), pools.end(), std::mem_fn(&InterpreterPool::isLost));
  return probeResponse(
      JsonWriter().beginObject(), "live",
      isLost ? "every interpreter is stuck, and none can be replaced" : gpuFailure());
}

Response Api::ready() const {
  const std::map<std::string, bool> models = services_.models.readiness();
  const auto unready =
      std::count_if(models.begin(), models.end(), [](auto& is) { return !is.second; });
  // A probe needs no token, so it is not told the models' names.
  const std::string obstacle = isStopping_ ? "the server is stopping"
                               : unready > 0
                                   ? std::to_string(unready) + " of " +
                                         std::to_string(models.size()) + " models cannot serve"
                                   : gpuFailure();
  return probeResponse(JsonWriter().beginObject(), "ready", obstacle);
}

Response Api::modelReady(const Route& route) const {
  JsonWriter json;
  json.beginObject().key("name").string(route.model);
  try {
    const bool canServe = services_.models.find(route.model, route.version)->pool().canServe();
    return probeResponse(json, "ready",
                         isStopping_ ? "the server is stopping"
                         : canServe  ? gpuFailure()
                                     : "every interpreter is stuck");
  } catch (const RequestError& error) {
    return probeResponse(json, "ready", "it is not loaded", error.kind());
  }
}

Response Api::metrics() const {
  Snapshot now{services_.models.readiness(),
               {},
               services_.bodies.used(),
               services_.responses.used(),
               services_.models.snapshotVersions()};
  for (const auto& [python, sum] : services_.pools.stats()) {
    now.pools.push_back({python, sum.idle, sum.busy, sum.stuck, sum.requests, sum.replacements,
                         sum.compiledCalls, sum.eagerFallbacks, sum.crashes});
  }
  for (const auto& pool : services_.pools.all()) {
    for (const Interpreter& interpreter : pool->manager().allInstances()) {
      if (const std::size_t bytes = interpreter.heapBytes()) {
        now.heaps.push_back({pool->python(), pool->number(), interpreter.index(), bytes});
      }
    }
  }
  return {Status::Ok, services_.metrics.render(now), "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace pyplex::server
