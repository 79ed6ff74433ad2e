#include "server/api.h"

#include <algorithm>

#include "server/documents.h"
#include "server/failure.h"
#include "server/http/compression.h"
#include "server/inference.h"
#include "server/json/reader.h"
#include "server/json/writer.h"
#include "server/support/text.h"

namespace pyplex::server {
namespace {

constexpr std::size_t kMostRepositoryRequests = 256;

/// Its time does not show how much of a guess was right.
bool equalsInConstantTime(std::string_view guess, std::string_view secret) {
  volatile std::size_t difference = guess.size() ^ secret.size();
  for (std::size_t i = 0; i < guess.size(); ++i) {
    difference = difference | static_cast<unsigned char>(guess[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

Response responseTo(const std::exception& error) {
  const Failure failure = describeFailure(error);
  return errorResponse(failure.status, failure.message);
}

/// Finishes an object with a probe's answer, and with why it is no, if it is.
Response verdict(JsonWriter& json, std::string_view key, std::string_view obstacle,
                 Status failure = Status::Unavailable) {
  json.key(key).boolean(obstacle.empty());
  if (!obstacle.empty()) json.key("error").string(obstacle);
  return {obstacle.empty() ? Status::Ok : failure, json.endObject().take()};
}

}  // namespace

bool Api::isAuthorized(const Request& request) const {
  if (parts_.options.token.empty()) return true;
  std::string_view credentials = request.authorization;
  return equalsIgnoringCase(takeUntil(credentials, ' '), "Bearer") &&
         equalsInConstantTime(trimmed(credentials), parts_.options.token);
}

std::optional<Response> Api::screen(const Request& request) {
  const Route route = findRoute(request.target);
  if (!route.isProbe() && !isAuthorized(request)) {
    Response response = errorResponse(Status::Unauthorized,
                                      "this server needs the header Authorization: Bearer TOKEN");
    response.addHeader("WWW-Authenticate", "Bearer");
    return response;
  }
  if (route.endpoint == Endpoint::Unknown) {
    return errorResponse(Status::NotFound, "there is nothing at " + inQuotes(request.target) +
                                               ". Inference is POST /v2/models/NAME/infer");
  }
  if (route.takesPost() ? request.method != "POST"
                        : request.method != "GET" && request.method != "HEAD") {
    const std::string allowed = route.takesPost() ? "POST" : "GET, HEAD";
    Response response =
        errorResponse(Status::MethodNotAllowed, inQuotes(request.target) + " takes " + allowed +
                                                    ", not " + inQuotes(request.method));
    response.addHeader("Allow", allowed);
    return response;
  }
  if ((route.endpoint == Endpoint::Load || route.endpoint == Endpoint::Unload) &&
      !parts_.options.allowLoad) {
    return errorResponse(Status::Forbidden,
                         "loading and unloading over HTTP are off. --allow-load turns them on");
  }
  return std::nullopt;
}

void Api::handle(Request request, Reply reply) {
  const Route route = findRoute(request.target);
  std::shared_ptr<Model> model;
  try {
    if (!route.takesPost()) return reply(get(route));
    if (route.endpoint != Endpoint::Infer) {
      Workers& workers = route.endpoint == Endpoint::Index ? parts_.workers : parts_.loader;
      if (route.endpoint != Endpoint::Index && workers.unfinished() >= kMostRepositoryRequests) {
        throw Refusal("too many loads are waiting. Try again later", Status::Unavailable);
      }
      return workers.post(
          [this, route, reply, kept = std::make_shared<Request>(std::move(request))] {
            Response response;
            try {
              response = postToRepository(route, *kept);
            } catch (const std::exception& error) {
              response = responseTo(error);
            }
            // First, so that the client's next request finds the room free.
            kept->share.release();
            reply(std::move(response));
          });
    }
    model = parts_.registry.find(route.model, route.version);
  } catch (const std::exception& error) {
    return reply(responseTo(error));
  }
  serveInference(std::move(model), std::move(request), std::move(reply), parts_.workers,
                 parts_.options.maxBodyBytes);
}

void Api::sent(Status status) noexcept {
  try {
    parts_.metrics.countResponse(status);
  } catch (const std::bad_alloc&) {
    return;  // The response matters more than its count.
  }
}

Response Api::get(const Route& route) const {
  switch (route.endpoint) {
    case Endpoint::Live:
      return live();
    case Endpoint::Ready:
      return ready();
    case Endpoint::ModelReady:
      return modelReady(route);
    case Endpoint::Metrics:
      return metrics();
    case Endpoint::ModelMetadata:
      return {Status::Ok, modelMetadata(*parts_.registry.find(route.model, route.version),
                                        parts_.registry.versionsOf(route.model))};
    default:
      return {Status::Ok, serverMetadata()};
  }
}

Response Api::postToRepository(const Route& route, Request& request) const {
  decompress(request, parts_.options.maxBodyBytes);
  const std::string_view body = trimmed(request.body.view());
  const JsonDocument document(body.empty() ? "{}" : body, "the request");
  const Json::Members members = document.root().toMembers("the request");
  if (route.endpoint == Endpoint::Index) {
    const auto ready = findMember(members, "ready");
    return {Status::Ok,
            repositoryIndex(parts_.registry.index(), ready && ready->toBool("\"ready\""))};
  }
  if (route.endpoint == Endpoint::Unload) {
    parts_.registry.unload(route.model);
    return {Status::Ok, "{}"};
  }
  if (const auto parameters = findMember(members, "parameters")) {
    for (const auto& [key, value] : parameters->toMembers("\"parameters\"")) {
      if (key != "config" && !key.starts_with("file:")) continue;
      throw Refusal("the parameter " + inQuotes(key) + " is refused: a model is code, so it and " +
                    "its configuration come only from the server's own files");
    }
  }
  parts_.registry.load(route.model);
  return {Status::Ok, "{}"};
}

Response Api::live() const {
  const bool isLost = parts_.environments.isAnyLost();
  return verdict(JsonWriter().beginObject(), "live",
                 isLost ? "every interpreter is stuck, and none can be replaced" : "");
}

Response Api::ready() const {
  const std::map<std::string, bool> models = parts_.registry.readiness();
  const auto unready =
      std::count_if(models.begin(), models.end(), [](auto& is) { return !is.second; });
  // A probe needs no token, so it is told no names.
  const std::string obstacle = isStopping_ ? "the server is stopping"
                               : unready > 0
                                   ? std::to_string(unready) + " of " +
                                         std::to_string(models.size()) + " models cannot serve"
                                   : "";
  return verdict(JsonWriter().beginObject(), "ready", obstacle);
}

Response Api::modelReady(const Route& route) const {
  JsonWriter json;
  json.beginObject().key("name").string(route.model);
  try {
    const bool canServe =
        parts_.registry.find(route.model, route.version)->environment().canServe();
    return verdict(json, "ready",
                   isStopping_ ? "the server is stopping"
                   : canServe  ? ""
                               : "every interpreter is stuck");
  } catch (const Refusal& refusal) {
    return verdict(json, "ready", "it is not loaded", refusal.status());
  }
}

Response Api::metrics() const {
  Snapshot now{parts_.registry.readiness(), {}, parts_.bodies.used()};
  for (const Environment* environment : parts_.environments.all()) {
    const ManagerStats stats = environment->manager().stats();
    now.pools.push_back({environment->python(),
                         stats.interpreters - std::min(stats.busy, stats.interpreters),
                         stats.busy - std::min(stats.stuck, stats.busy), stats.stuck,
                         environment->admitted(), environment->replacements()});
  }
  return {Status::Ok, parts_.metrics.render(now), "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace pyplex::server
