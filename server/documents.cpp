#include "server/documents.h"

#include "server/json/writer.h"

namespace pyplex::server {
namespace {

void writeTensor(JsonWriter& json, std::string_view name, std::string_view datatype,
                 const Shape& shape) {
  json.beginObject().key("name").string(name).key("datatype").string(datatype);
  json.key("shape").numbers(shape).endObject();
}

void writeSpecs(JsonWriter& json, const std::vector<TensorSpec>& specs) {
  for (const TensorSpec& spec : specs) {
    writeTensor(json, spec.name, datatypeName(spec.datatype), spec.shape);
  }
}

/// All that is known of an input before any call is its name and its annotation.
void writeParameter(JsonWriter& json, const Binder::Parameter& parameter) {
  const std::string& leaf = parameter.leaf;
  const char* datatype = leaf.empty()      ? "UNKNOWN"
                         : leaf == "int"   ? "INT64"
                         : leaf == "float" ? "FP64"
                         : leaf == "bool"  ? "BOOL"
                                           : "BYTES";
  const Shape shape = leaf.empty()               ? Shape{-1}
                      : parameter.listDepth == 0 ? Shape{1}
                                                 : Shape(parameter.listDepth, -1);
  writeTensor(json, parameter.name, datatype, shape);
}

}  // namespace

std::string serverMetadata() {
  JsonWriter json;
  json.beginObject().key("name").string("pyplex").key("version").string(version());
  json.key("extensions").beginArray().string("binary_tensor_data").string("model_repository");
  return json.endArray().endObject().take();
}

std::string modelMetadata(const Model& model, const Registry::Versions& versions) {
  JsonWriter json;
  json.beginObject().key("name").string(model.name()).key("versions").beginArray();
  for (auto at = versions.rbegin(); at != versions.rend(); ++at)
    json.string((*at)->files().version);
  json.endArray().key("platform").string(model.platform()).key("inputs").beginArray();
  const Model::Signature signature = model.signature();
  writeSpecs(json, signature.inputs);
  if (signature.inputs.empty()) {
    for (const Binder::Parameter& parameter : model.parameters()) writeParameter(json, parameter);
  }
  writeSpecs(json.endArray().key("outputs").beginArray(), signature.outputs);
  return json.endArray().endObject().take();
}

std::string repositoryIndex(const std::vector<Registry::IndexEntry>& entries, bool onlyReady) {
  JsonWriter json;
  json.beginArray();
  for (const Registry::IndexEntry& entry : entries) {
    if (onlyReady && entry.state != "READY") continue;
    json.beginObject().key("name").string(entry.name);
    if (!entry.version.empty()) json.key("version").string(entry.version);
    json.key("state").string(entry.state).key("reason").string(entry.reason).endObject();
  }
  return json.endArray().take();
}

}  // namespace pyplex::server
