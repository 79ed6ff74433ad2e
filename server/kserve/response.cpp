#include "server/kserve/response.h"

#include <algorithm>

#include "base/text.h"
#include "server/inference/tensor_data.h"
#include "server/json/base64.h"

namespace pyplex::server {
namespace {

bool isText(const NamedTensor& output) {
  return std::all_of(output.strings.begin(), output.strings.end(), base::isUtf8);
}

void writeData(JsonWriter& json, const NamedTensor& output, const RequestedOutput& wanted) {
  // Triton's client says binary_data: false, and would take base64 for the bytes themselves.
  const bool needsBase64 = !wanted.binary.has_value() && !isText(output);
  if (needsBase64 || (wanted.base64 && !output.datatype)) {
    json.key("parameters").beginObject().key("content_type").string("base64").endObject();
  }
  json.key("data").beginArray();
  if (needsBase64) {
    for (const std::string& bytes : output.strings) json.string(toBase64(bytes));
  } else {
    writeJsonElements(json, output);
  }
  json.endArray();
}

void writeWarning(JsonWriter& json, std::string_view warning) {
  if (warning.empty()) return;
  json.key("parameters").beginObject().key("warning").string(warning).endObject();
}

}  // namespace

Response writeInferenceResponse(const Origin& origin, const ResponseFormat& format,
                                const std::vector<NamedTensor>& outputs) {
  JsonWriter json;
  json.beginObject().key("model_name").string(origin.model);
  json.key("model_version").string(origin.version);
  if (format.id) json.key("id").string(*format.id);
  writeWarning(json, origin.warning);

  std::vector<const NamedTensor*> binaries;
  std::size_t binaryBytes = 0;
  const RequestedOutput usual{};
  json.key("outputs").beginArray();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const NamedTensor& output = outputs[i];
    const RequestedOutput& wanted = format.outputs.empty() ? usual : format.outputs[i];
    json.beginObject().key("name").string(output.name);
    json.key("datatype").string(datatypeName(output.datatype)).key("shape").numbers(output.shape);
    if (wanted.binary.value_or(format.binary)) {
      const std::uint64_t size = binarySize(output);
      json.key("parameters").beginObject().key("binary_data_size").number(size).endObject();
      binaries.push_back(&output);
      binaryBytes += size;
    } else {
      writeData(json, output, wanted);
    }
    json.endObject();
  }

  Response response{Status::Ok, json.endArray().endObject().take()};
  if (binaries.empty()) return response;
  response.contentType = "application/octet-stream";
  response.addHeader("Inference-Header-Content-Length", std::to_string(response.body.size()));
  response.body.reserve(response.body.size() + binaryBytes);
  for (const NamedTensor* output : binaries) appendBinaryData(response.body, *output);
  return response;
}

std::string writeGenerateResponse(const Origin& origin, const ResponseFormat& format,
                                  const std::vector<NamedTensor>& outputs) {
  JsonWriter json;
  // An output of the same name takes the place of one of the extension's own keys.
  const auto isFree = [&](std::string_view key) { return findNamed(outputs, key) == nullptr; };
  json.beginObject();
  if (isFree("model_name")) json.key("model_name").string(origin.model);
  if (isFree("model_version")) json.key("model_version").string(origin.version);
  if (format.id && isFree("id")) json.key("id").string(*format.id);
  if (isFree("parameters")) writeWarning(json, origin.warning);
  for (const NamedTensor& output : outputs) {
    const bool isBareText =
        outputs.size() == 1 && output.name == "output_0" && !output.datatype && isText(output);
    json.key(isBareText ? "text_output" : output.name);
    if (output.count() != 1) json.beginArray();
    if (isText(output)) {
      writeJsonElements(json, output);
    } else {
      for (const std::string& bytes : output.strings) {
        json.beginObject().key("b64").string(toBase64(bytes)).endObject();
      }
    }
    if (output.count() != 1) json.endArray();
  }
  return json.endObject().take();
}

void JoinedItems::add(const std::vector<NamedTensor>& item, std::size_t maxBytes) {
  for (const NamedTensor& part : item) {
    const Output* found = findNamed(outputs_, part.name);
    Output& output = found != nullptr ? outputs_[found - outputs_.data()]
                                      : outputs_.emplace_back(Output{part.name, part.datatype});
    bytes_ += binarySize(part) + part.strings.size() * sizeof(std::string);
    if (output.datatype != part.datatype || bytes_ > maxBytes || outputs_.size() > kMaxTensors) {
      throw RequestError("the items that the model yields cannot be joined, since " +
                         (output.datatype != part.datatype
                              ? base::inQuotes(part.name) + " changes its datatype"
                              : "they are larger than --max-body-mib") +
                         ". Use generate_stream");
    }
    if (part.datatype) {
      appendBinaryData(output.numbers, part);
    } else if (part.shape.empty() && output.strings.size() == 1) {
      output.strings[0] += part.strings[0];
    } else {
      output.strings.insert(output.strings.end(), part.strings.begin(), part.strings.end());
    }
  }
}

std::vector<NamedTensor> JoinedItems::take() {
  std::vector<NamedTensor> joined;
  for (Output& output : outputs_) {
    const std::size_t count = output.datatype ? output.numbers.size() / dtypeSize(*output.datatype)
                                              : output.strings.size();
    const Shape shape{static_cast<std::int64_t>(count)};
    joined.push_back({output.name, output.datatype, shape,
                      output.datatype
                          ? Tensor::copyOf(output.numbers.data(), shape, *output.datatype)
                          : Tensor(),
                      std::move(output.strings)});
  }
  outputs_.clear();
  return joined;
}

}  // namespace pyplex::server
