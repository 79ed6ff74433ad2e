#include "server/kserve/response.h"

#include "base/text.h"
#include "server/inference/tensor_data.h"

namespace pyplex::server {
namespace {

const NamedTensor& findOutput(const std::vector<NamedTensor>& outputs, const std::string& name) {
  if (const NamedTensor* found = findNamed(outputs, name)) return *found;
  throw RequestError("the model has no output " + base::inQuotes(name) +
                     ". Its outputs: " + base::listed(namesOf(outputs)));
}

}  // namespace

Response writeInferenceResponse(std::string_view model, std::string_view version,
                                const ResponseFormat& format,
                                const std::vector<NamedTensor>& outputs) {
  JsonWriter json;
  json.beginObject().key("model_name").string(model).key("model_version").string(version);
  if (format.id) json.key("id").string(*format.id);

  std::vector<const NamedTensor*> binaries;
  std::size_t binaryBytes = 0;
  const auto write = [&](const NamedTensor& output, bool binary) {
    json.beginObject().key("name").string(output.name);
    json.key("datatype").string(datatypeName(output.datatype)).key("shape").numbers(output.shape);
    if (binary) {
      const std::uint64_t size = binarySize(output);
      json.key("parameters").beginObject().key("binary_data_size").number(size).endObject();
      binaries.push_back(&output);
      binaryBytes += size;
    } else {
      writeJsonData(json.key("data"), output);
    }
    json.endObject();
  };
  json.key("outputs").beginArray();
  if (format.outputs.empty()) {
    for (const NamedTensor& output : outputs) write(output, format.binary);
  }
  for (const auto& [name, binary] : format.outputs) write(findOutput(outputs, name), binary);

  Response response{Status::Ok, json.endArray().endObject().take()};
  if (binaries.empty()) return response;
  response.contentType = "application/octet-stream";
  response.addHeader("Inference-Header-Content-Length", std::to_string(response.body.size()));
  response.body.reserve(response.body.size() + binaryBytes);
  for (const NamedTensor* output : binaries) appendBinaryData(response.body, *output);
  return response;
}

}  // namespace pyplex::server
