#include "server/grpc/api.h"

#include <algorithm>

#include "base/text.h"
#include "server/grpc/documents.h"
#include "server/grpc/infer.h"
#include "server/grpc/wire.h"
#include "server/http/compression.h"
#include "server/kserve/route.h"
#include "server/service/descriptions.h"

namespace pyplex::server {
namespace {

constexpr std::string_view kInferenceService = "inference.GRPCInferenceService";
constexpr std::string_view kHealthService = "grpc.health.v1.Health";

/// One call, whose message has come.
struct Exchange {
  const Service& service;
  const std::shared_ptr<Rpc>& rpc;
  Request& request;

  /// Most requests have a name in their first field, and a version in their second.
  std::string_view field(std::uint32_t number) const {
    return stringIn(request.body.view(), number);
  }
  std::shared_ptr<Model> model() const { return service.models.find(field(1), field(2)); }

  void reply(std::string message) const {
    request.share.release();
    rpc->finish({}, Response{Status::Ok, std::move(message)});
  }
};

/// A message whose only field is a bool or an enum.
std::string numberMessage(std::uint32_t value) {
  std::string message;
  WireWriter(message).add_uint32(1, value);
  return message;
}

void live(const Exchange& call) { call.reply(numberMessage(call.service.whyNotLive().empty())); }
void ready(const Exchange& call) { call.reply(numberMessage(call.service.whyNotReady().empty())); }

void modelReady(const Exchange& call) {
  const std::string_view name = call.field(1), version = call.field(2);
  bool isReady = false;
  try {
    isReady = call.service.whyNotReady(name, version).empty();
  } catch (const RequestError&) {
    isReady = false;  // As in Triton, a model that is not there is only not ready.
  }
  call.reply(numberMessage(isReady));
}

void aboutServer(const Exchange& call) { call.reply(serverMetadataMessage()); }

void aboutModel(const Exchange& call) {
  call.reply(modelMetadataMessage(*call.model(), call.service.models.versionsOf(call.field(1))));
}

void config(const Exchange& call) { call.reply(modelConfigMessage(*call.model())); }

void statistics(const Exchange& call) {
  call.reply(statisticsMessage(versionsNamed(call.service.models, call.field(1), call.field(2))));
}

void infer(const Exchange& call) {
  serveInferCall(call.service, call.rpc, std::move(call.request));
}

void listRepository(const Exchange& call) {
  constexpr std::uint32_t kOnlyReady = 2;
  bool onlyReady = false;
  forEachField(call.request.body.view(), [&](const WireField& field) {
    if (field.number() == kOnlyReady) onlyReady = field.integer() != 0;
  });
  call.reply(indexMessage(call.service.models.index(), onlyReady));
}

/// Triton and KServe define loading differently, under one name. Triton's request has the model in
/// its second field, and KServe's in its first.
std::string modelToChange(const Exchange& call) {
  return std::string(call.field(2).empty() ? call.field(1) : call.field(2));
}

/// KServe's response names the model and says that it is done. Triton's clients skip both fields.
std::string changedMessage(std::string_view model) {
  std::string message;
  WireWriter response(message);
  addString(response, 1, model);
  response.add_bool(2, true);
  return message;
}

void load(const Exchange& call) {
  constexpr std::uint32_t kLoadParameters = 3;
  forEachField(call.request.body.view(), [](const WireField& field) {
    if (field.number() == kLoadParameters) checkLoadParameter(stringIn(field.bytes(), kMapKey));
  });
  const std::string model = modelToChange(call);
  call.service.load(model, [rpc = call.rpc, model](const Failure* failure) {
    failure != nullptr ? rpc->finish(rpcStatusOf(*failure))
                       : rpc->finish({}, Response{Status::Ok, changedMessage(model)});
  });
}

void unload(const Exchange& call) {
  const std::string model = modelToChange(call);
  call.service.models.unload(model);
  call.reply(changedMessage(model));
}

/// The health service's ServingStatus.
enum Health : std::uint8_t { kServing = 1, kNotServing, kServiceUnknown };

Health healthOf(const Service& service, std::string_view name) {
  if (!name.empty() && name != kInferenceService) return kServiceUnknown;
  return service.whyNotReady().empty() ? kServing : kNotServing;
}

void checkHealth(const Exchange& call) {
  const Health health = healthOf(call.service, call.field(1));
  if (health != kServiceUnknown) return call.reply(numberMessage(health));
  throw RequestError("there is no service " + base::inQuotes(call.field(1)), ErrorKind::NotFound);
}

/// Sends the health now, and again whenever it changes.
void watchHealth(const Exchange& call) {
  // It needs no token, and keeps its connection from ever being idle.
  constexpr long kMaxWatchers = 256;
  static const auto watchers = std::make_shared<char>();
  if (watchers.use_count() > kMaxWatchers) {
    throw RequestError(std::to_string(kMaxWatchers) + " clients are already watching the health",
                       ErrorKind::Unavailable);
  }
  // Anything longer is as unknown, and the name is kept for as long as the client watches.
  const std::string name(call.field(1).substr(0, kInferenceService.size() + 1));
  auto tick = [&service = call.service, rpc = call.rpc, name, counted = watchers,
               sent = std::optional<Health>()](bool isDraining) mutable {
    const Health health = healthOf(service, name);
    if (std::exchange(sent, health) != health) rpc->write({Status::Ok, numberMessage(health)});
    if (isDraining) rpc->finish({RpcCode::Unavailable, "the server is stopping"});
  };
  tick(false);
  call.rpc->onTick(std::move(tick));
}

struct RpcMethod {
  std::string_view service;
  std::string_view name;
  Permission permission;
  /// It either finishes the call, or sees to that, or throws. Null for the one that reads a stream.
  void (*serve)(const Exchange& call);
  bool readsTheDisk = false;
};

constexpr RpcMethod kMethods[] = {
    {kInferenceService, "ModelInfer", Permission::Token, infer},
    {kInferenceService, "ModelStreamInfer", Permission::Token, nullptr},
    {kInferenceService, "ServerLive", Permission::None, live},
    {kInferenceService, "ServerReady", Permission::None, ready},
    {kInferenceService, "ModelReady", Permission::None, modelReady},
    {kInferenceService, "ServerMetadata", Permission::Token, aboutServer},
    {kInferenceService, "ModelMetadata", Permission::Token, aboutModel},
    {kInferenceService, "ModelConfig", Permission::Token, config},
    {kInferenceService, "ModelStatistics", Permission::Token, statistics},
    {kInferenceService, "RepositoryIndex", Permission::Token, listRepository, true},
    {kInferenceService, "RepositoryModelLoad", Permission::AllowLoad, load, true},
    {kInferenceService, "RepositoryModelUnload", Permission::AllowLoad, unload, true},
    {kHealthService, "Check", Permission::None, checkHealth},
    {kHealthService, "Watch", Permission::None, watchHealth},
};

const RpcMethod* findMethod(std::string_view path) {
  base::takeUntil(path, '/');
  const std::string_view service = base::takeUntil(path, '/');
  const auto* found = std::ranges::find_if(kMethods, [&](const RpcMethod& method) {
    return method.name == path && method.service == service;
  });
  return found == std::end(kMethods) ? nullptr : found;
}

void receive(const Service& service, const RpcMethod& method, const std::shared_ptr<Rpc>& rpc,
             Request request) {
  if (method.permission == Permission::None) {
    // Anyone may send a probe, so it gets neither a worker nor much memory.
    constexpr std::size_t kMaxProbeBytes = 4096;
    if (request.body.size() > kMaxProbeBytes) throw RequestError("a probe has at most 4096 bytes");
    decompress(request, kMaxProbeBytes);
    return method.serve({service, rpc, request});
  }
  auto step = [&service, &method, rpc](Request& received) {
    method.serve({service, rpc, received});
  };
  auto refuse = [rpc](const Failure& failure) { rpc->finish(rpcStatusOf(failure)); };
  method.readsTheDisk ? service.onWorker(std::move(request), std::move(step), std::move(refuse))
                      : service.whereItFits(std::move(request), std::move(step), std::move(refuse));
}

}  // namespace

void serveRpc(const Service& service, const std::shared_ptr<Rpc>& rpc) {
  const RpcMethod* method = findMethod(rpc->method());
  const Permission permission = method != nullptr ? method->permission : Permission::Token;
  if (permission != Permission::None && !service.isAuthorized(rpc->authorization())) {
    return rpc->finish(
        {RpcCode::Unauthenticated, "this server needs the metadata authorization: Bearer TOKEN"});
  }
  if (method == nullptr) {
    return rpc->finish({RpcCode::Unimplemented, "this server has no method " +
                                                    base::asUtf8(base::inQuotes(rpc->method()))});
  }
  if (permission == Permission::AllowLoad && !service.options.allowLoad) {
    return rpc->finish({RpcCode::PermissionDenied,
                        "loading and unloading by clients are off. --allow-load turns them on"});
  }
  if (method->serve == nullptr) return serveInferStream(service, rpc);
  rpc->read(Rpc::Wait::Limited, [&service, method, rpc](std::optional<Request> request) {
    if (request) return receive(service, *method, rpc, std::move(*request));
    rpc->finish({RpcCode::InvalidArgument, "the call has no message"});
  });
}

}  // namespace pyplex::server
