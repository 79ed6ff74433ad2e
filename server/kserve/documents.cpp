#include "server/kserve/documents.h"

#include "server/json/writer.h"
#include "server/seconds.h"
#include "server/service/descriptions.h"

namespace pyplex::server {
namespace {

void writeSpecs(JsonWriter& json, const std::vector<TensorSpec>& specs) {
  json.beginArray();
  for (const TensorSpec& spec : specs) {
    json.beginObject().key("name").string(spec.name).key("datatype").string(datatypeNameOf(spec));
    json.key("shape").numbers(spec.shape).endObject();
  }
  json.endArray();
}

/// Leaves the object open.
void beginConfigTensor(JsonWriter& json, const TensorSpec& spec, std::size_t maxBatchSize) {
  json.beginObject().key("name").string(spec.name).key("data_type").string(configTypeOf(spec));
  json.key("dims").numbers(dimsOf(spec, maxBatchSize));
}

}  // namespace

std::string serverMetadata() {
  JsonWriter json;
  json.beginObject().key("name").string("pyplex").key("version").string(version());
  json.key("extensions").beginArray();
  for (const std::string_view extension : kExtensions) json.string(extension);
  return json.endArray().endObject().take();
}

std::string modelMetadata(const Model& model, const ModelManager::Versions& versions) {
  JsonWriter json;
  json.beginObject().key("name").string(model.name()).key("versions").beginArray();
  for (auto at = versions.rbegin(); at != versions.rend(); ++at) {
    json.string((*at)->files().version);
  }
  json.endArray().key("platform").string(platformOf(model.kind()));
  writeSpecs(json.key("inputs"), model.inputs());
  writeSpecs(json.key("outputs"), model.outputs());
  return json.endObject().take();
}

std::string modelConfiguration(const Model& model) {
  const std::uint64_t maxBatchSize = maxBatchSizeOf(model);
  JsonWriter json;
  json.beginObject().key("name").string(model.name());
  json.key("platform").string(platformOf(model.kind())).key("backend").string("pyplex");
  json.key("max_batch_size").number(maxBatchSize).key("input").beginArray();
  for (const TensorSpec& spec : model.inputs()) {
    beginConfigTensor(json, spec, maxBatchSize);
    json.key("format").string("FORMAT_NONE").key("optional").boolean(spec.isOptional).endObject();
  }
  json.endArray().key("output").beginArray();
  for (const TensorSpec& spec : model.outputs()) {
    beginConfigTensor(json, spec, maxBatchSize);
    json.endObject();
  }
  json.endArray();
  if (maxBatchSize > 0) {
    json.key("dynamic_batching").beginObject().key("max_queue_delay_microseconds");
    json.number(toMicroseconds(model.batching()->maxWait)).endObject();
  }
  json.key("model_transaction_policy").beginObject().key("decoupled").boolean(model.yields());
  return json.endObject().endObject().take();
}

std::string modelStatistics(const ModelManager::Versions& versions) {
  JsonWriter json;
  json.beginObject().key("model_stats").beginArray();
  for (const auto& model : versions) {
    const Statistics& statistics = model->statistics();
    json.beginObject().key("name").string(model->name());
    json.key("version").string(model->files().version);
    json.key("last_inference").number(statistics.lastInference.load());
    json.key("inference_count").number(statistics.inferences.load());
    json.key("execution_count").number(statistics.executions.load());
    json.key("inference_stats").beginObject();
    for (const auto& [name, count, nanoseconds] : totalsOf(statistics)) {
      json.key(name).beginObject().key("count").number(count);
      json.key("ns").number(nanoseconds).endObject();
    }
    json.endObject().key("batch_stats").beginArray().endArray().endObject();
  }
  return json.endArray().endObject().take();
}

std::string repositoryIndex(const std::vector<ModelManager::IndexEntry>& entries, bool onlyReady) {
  JsonWriter json;
  json.beginArray();
  for (const ModelManager::IndexEntry& entry : entries) {
    if (onlyReady && entry.state != ModelState::Ready) continue;
    json.beginObject().key("name").string(entry.name);
    if (!entry.version.empty()) json.key("version").string(entry.version);
    json.key("state").string(stateName(entry.state)).key("reason").string(entry.reason).endObject();
  }
  return json.endArray().take();
}

}  // namespace pyplex::server
