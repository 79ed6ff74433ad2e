#include "server/openai/endpoints.h"

#include "base/text.h"
#include "server/http/status.h"
#include "server/json/writer.h"
#include "server/openai/messages.h"
#include "server/service/inference.h"

namespace pyplex::server {
namespace {

Response refusalOf(const Failure& failure) {
  return openAiError(statusOf(failure.kind), failure.message);
}

class Embedding final : public Inference {
 public:
  Embedding(const Service& service, std::shared_ptr<Model> model, Request request,
            EmbeddingRequest parsed, Reply reply)
      : Inference(service, std::move(model), std::move(request), Mode::Whole),
        parsed_(std::move(parsed)),
        reply_(std::move(reply)) {}

 private:
  InferenceRequest parse(const Request&) override {
    const TensorSpec* spec = mainInput(model().inputs());
    if (spec != nullptr && (spec->isKnown ? spec->datatype.has_value() : spec->isTensor)) {
      throw RequestError("model " + base::inQuotes(model().name()) + " takes numbers as " +
                         base::inQuotes(spec->name) + ", and an embedding model must take text");
    }
    Shape shape(spec != nullptr ? std::max<std::size_t>(spec->shape.size(), 1) : 1, 1);
    shape[0] = static_cast<std::int64_t>(count_);
    InferenceRequest request = std::move(parsed_.rest);
    request.inputs.tensors.push_back({.name = spec != nullptr ? spec->name : "input",
                                      .shape = std::move(shape),
                                      .strings = std::move(parsed_.texts)});
    if (parsed_.dimensions && model().hasParameter("dimensions")) {
      request.inputs.values.emplace_back("dimensions", *parsed_.dimensions);
    }
    return request;
  }

  void call(Inputs inputs) override {
    const auto shared = std::make_shared<Inputs>(std::move(inputs));
    model().tokenCounter().count(shared->tensors[0].strings, callOptions(),
                                 [this, self = shared_from_this(), shared](std::size_t tokens) {
                                   tokens_ = tokens;
                                   guarded([&] { Inference::call(std::move(*shared)); });
                                 });
  }

  Response write(const Outputs& outputs) override {
    return compressed(
        {Status::Ok, writeEmbeddings(parsed_, count_, outputs, tokens_, origin().warning)});
  }

  void send(Response response) override { reply_(std::move(response)); }
  void sendFailure(const Failure& failure) override { reply_(refusalOf(failure)); }

  EmbeddingRequest parsed_;
  const std::size_t count_ = parsed_.texts.size();
  std::size_t tokens_ = 0;
  const Reply reply_;
};

void writeModel(JsonWriter& json, const Model& model) {
  json.beginObject().key("id").string(model.name()).key("object").string("model");
  json.key("created").number(model.loadedAt() / 1000).key("owned_by").string("pyplex").endObject();
}

}  // namespace

void serveEmbeddings(const Service& service, Request request, const Reply& reply) {
  // The body names the model, so it is parsed before the request has a place in a queue.
  const auto step = [&service, reply](Request& received) {
    EmbeddingRequest parsed = parseEmbeddingRequest(received.body.view());
    received.body = Buffer();
    std::shared_ptr<Model> model = service.models.find(parsed.model, {});
    std::make_shared<Embedding>(service, std::move(model), std::move(received), std::move(parsed),
                                reply)
        ->start();
  };
  service.whereItFits(std::move(request), step,
                      [reply](const Failure& failure) { reply(refusalOf(failure)); });
}

std::string openAiModel(const Model& model) {
  JsonWriter json;
  writeModel(json, model);
  return json.take();
}

std::string openAiModels(const ModelManager& models) {
  JsonWriter json;
  json.beginObject().key("object").string("list").key("data").beginArray();
  for (const auto& [name, isReady] : models.readiness()) {
    if (const Versions own = models.versionsOf(name); !own.empty()) writeModel(json, *own[0]);
  }
  return json.endArray().endObject().take();
}

}  // namespace pyplex::server
