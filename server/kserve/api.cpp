#include "server/kserve/api.h"

#include <algorithm>

#include "base/text.h"
#include "server/http/status.h"
#include "server/json/reader.h"
#include "server/json/writer.h"
#include "server/kserve/documents.h"
#include "server/kserve/infer.h"
#include "server/openai/endpoints.h"
#include "server/openai/messages.h"
#include "server/service/descriptions.h"

namespace pyplex::server {
namespace {

/// An error in the form that the route's clients read.
Response refusal(const Route& route, Status status, std::string_view message) {
  const bool isOpenAi = route.endpoint == Endpoint::OpenAiEmbeddings ||
                        route.endpoint == Endpoint::OpenAiModels ||
                        route.endpoint == Endpoint::OpenAiModel;
  return isOpenAi ? openAiError(status, message) : errorResponse(status, message);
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

std::optional<Response> Api::checkHeaders(const Request& request) {
  const Route route = findRoute(request.target);
  if (route.permission != Permission::None && !service_.isAuthorized(request.authorization)) {
    Response response = refusal(route, Status::Unauthorized,
                                "this server needs the header Authorization: Bearer TOKEN");
    response.addHeader("WWW-Authenticate", "Bearer");
    return response;
  }
  if (route.endpoint == Endpoint::Unknown) return notFound(request);
  const bool takesPost = route.method == Method::Post;
  if (takesPost ? request.method != "POST" : request.method != "GET" && request.method != "HEAD") {
    const std::string allowed = takesPost ? "POST" : "GET, HEAD";
    Response response = refusal(route, Status::MethodNotAllowed,
                                base::inQuotes(request.target) + " takes " + allowed + ", not " +
                                    base::inQuotes(request.method));
    response.addHeader("Allow", allowed);
    return response;
  }
  if (route.permission == Permission::AllowLoad && !service_.options.allowLoad) {
    return errorResponse(Status::Forbidden,
                         "loading and unloading over HTTP are off. --allow-load turns them on");
  }
  return std::nullopt;
}

void Api::handle(Request request, Reply reply) {
  const Route route = findRoute(request.target);
  try {
    serve(route, std::move(request), reply);
  } catch (const std::exception& error) {
    const Failure failure = describeFailure(error);
    reply(refusal(route, statusOf(failure.kind), failure.message));
  }
}

void Api::serve(const Route& route, Request request, const Reply& reply) const {
  const ModelManager& models = service_.models;
  const auto model = [&] { return models.find(route.model, route.version); };
  switch (route.endpoint) {
    case Endpoint::Unknown:
      return reply(notFound(request));
    case Endpoint::Live:
      return reply(probeResponse(JsonWriter().beginObject(), "live", service_.whyNotLive()));
    case Endpoint::Ready:
      return reply(probeResponse(JsonWriter().beginObject(), "ready", service_.whyNotReady()));
    case Endpoint::ModelReady:
      return reply(modelReady(route));
    case Endpoint::ServerMetadata:
      return reply({Status::Ok, serverMetadata()});
    case Endpoint::ModelMetadata:
      return reply({Status::Ok, modelMetadata(*model(), models.versionsOf(route.model))});
    case Endpoint::ModelConfig:
      return reply({Status::Ok, modelConfiguration(*model())});
    case Endpoint::AllStatistics:
      // This is also the URL of the metadata of a model called "stats".
      if (const Versions own = models.versionsOf("stats"); !own.empty()) {
        return reply({Status::Ok, modelMetadata(*own[0], own)});
      }
      [[fallthrough]];
    case Endpoint::ModelStatistics:
      return reply(
          {Status::Ok, modelStatistics(versionsNamed(models, route.model, route.version))});
    case Endpoint::Metrics:
      return reply(metrics());
    case Endpoint::Infer:
      return serveInference(service_, model(), std::move(request), reply);
    case Endpoint::Generate:
      return serveGeneration(service_, model(), std::move(request), reply);
    case Endpoint::GenerateStream:
      return serveEvents(service_, model(), std::move(request), reply);
    case Endpoint::Index:
      return runOnWorker(&Api::index, route, std::move(request), reply);
    case Endpoint::Load:
      return runOnWorker(&Api::load, route, std::move(request), reply);
    case Endpoint::Unload:
      return runOnWorker(&Api::unload, route, std::move(request), reply);
    case Endpoint::OpenAiEmbeddings:
      return serveEmbeddings(service_, std::move(request), reply);
    case Endpoint::OpenAiModels:
      return reply({Status::Ok, openAiModels(models)});
    case Endpoint::OpenAiModel:
      return reply({Status::Ok, openAiModel(*model())});
  }
}

void Api::runOnWorker(SlowEndpoint endpoint, const Route& route, Request request,
                      const Reply& reply) const {
  const auto step = [this, endpoint, route, reply](Request& received) {
    const std::string_view body = base::trimmed(received.body.view());
    const JsonDocument document(body.empty() ? "{}" : body, "the request");
    // Before the reply, so that the client's next request finds room in the budget.
    received.share.release();
    (this->*endpoint)(route, document.root().toMembers("the request"), reply);
  };
  service_.onWorker(std::move(request), step,
                    [reply](const Failure& failure) { reply(errorResponse(failure)); });
}

Response Api::responseTo(const std::exception& error) {
  return errorResponse(describeFailure(error));
}

void Api::sent(Status status) noexcept {
  try {
    service_.metrics.countResponse(static_cast<int>(status));
  } catch (const std::bad_alloc&) {
    return;  // The response matters more than its count.
  }
}

void Api::index(const Route&, const Json::Members& members, const Reply& reply) const {
  const auto ready = findMember(members, "ready");
  reply(
      {Status::Ok, repositoryIndex(service_.models.index(), ready && ready->toBool("\"ready\""))});
}

void Api::unload(const Route& route, const Json::Members&, const Reply& reply) const {
  service_.models.unload(route.model);
  reply({Status::Ok, "{}"});
}

void Api::load(const Route& route, const Json::Members& members, const Reply& reply) const {
  if (const auto parameters = findMember(members, "parameters")) {
    for (const auto& [key, value] : parameters->toMembers("\"parameters\""))
      checkLoadParameter(key);
  }
  service_.load(route.model, [reply](const Failure* failure) {
    reply(failure != nullptr ? errorResponse(*failure) : Response{Status::Ok, "{}"});
  });
}

Response Api::modelReady(const Route& route) const {
  JsonWriter json;
  json.beginObject().key("name").string(route.model);
  try {
    return probeResponse(json, "ready", service_.whyNotReady(route.model, route.version));
  } catch (const RequestError& error) {
    return probeResponse(json, "ready", "it is not loaded", error.kind());
  }
}

Response Api::metrics() const {
  Snapshot now{service_.models.readiness(), service_.models.failedLoads(),
               service_.pools.stats(),      service_.bodies.used(),
               service_.responses.used(),   service_.models.snapshotVersions()};
  for (const auto& pool : service_.pools.all()) {
    for (const Interpreter& interpreter : pool->manager().allInstances()) {
      if (const std::size_t bytes = interpreter.heapBytes()) {
        now.heaps.push_back({pool->python(), pool->number(), interpreter.index(), bytes});
      }
    }
  }
  return {Status::Ok, service_.metrics.render(now), "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace pyplex::server
