#include "server/kserve/documents.h"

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

const char* platformOf(PackageKind kind) {
  switch (kind) {
    case PackageKind::TorchPackage:
      return "pytorch_package";
    case PackageKind::TorchScript:
      return "pytorch_torchscript";
    case PackageKind::Script:
      return "python";
    case PackageKind::Pretrained:
      return "huggingface";
    case PackageKind::ExportedProgram:
      break;
  }
  return "pytorch_export";
}

const char* stateName(ModelState state) {
  switch (state) {
    case ModelState::Ready:
      return "READY";
    case ModelState::Loading:
      return "LOADING";
    case ModelState::Failed:
    case ModelState::Unloaded:
      break;
  }
  return "UNAVAILABLE";
}

}  // namespace

std::string serverMetadata() {
  JsonWriter json;
  json.beginObject().key("name").string("pyplex").key("version").string(version());
  json.key("extensions").beginArray().string("binary_tensor_data").string("model_repository");
  return json.endArray().endObject().take();
}

std::string modelMetadata(const Model& model, const ModelManager::Versions& versions) {
  JsonWriter json;
  json.beginObject().key("name").string(model.name()).key("versions").beginArray();
  for (auto at = versions.rbegin(); at != versions.rend(); ++at) {
    json.string((*at)->files().version);
  }
  json.endArray().key("platform").string(platformOf(model.kind())).key("inputs").beginArray();
  const Model::Specs specs = model.specs();
  writeSpecs(json, specs.inputs);
  if (specs.inputs.empty()) {
    for (const Binder::Parameter& parameter : model.parameters()) writeParameter(json, parameter);
  }
  writeSpecs(json.endArray().key("outputs").beginArray(), specs.outputs);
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
