#include "server/openai/messages.h"

#include <algorithm>
#include <type_traits>

#include "base/text.h"
#include "server/http/status.h"
#include "server/inference/values.h"
#include "server/json/base64.h"
#include "server/json/writer.h"

namespace pyplex::server {
namespace {

/// OpenAI's own limit.
constexpr std::size_t kMaxTexts = 2048;

std::vector<std::string> readTexts(Json input) {
  if (const auto text = input.asString()) return {std::string(*text)};
  if (!input.isArray()) input.refuse("\"input\"", "a string or an array of strings");
  std::vector<std::string> texts;
  for (const Json item : input) {
    if (item.isArray() || item.asInt()) {
      throw RequestError(
          "\"input\" holds token ids, which mean nothing to this model's tokenizer. Send the text. "
          "In LangChain, set check_embedding_ctx_length=False");
    }
    if (texts.size() == kMaxTexts) {
      throw RequestError("\"input\" has more than " + std::to_string(kMaxTexts) + " texts");
    }
    texts.emplace_back(item.toString("each of \"input\""));
  }
  if (texts.empty()) throw RequestError("\"input\" is empty");
  return texts;
}

bool holdsVectors(const NamedTensor& output, std::size_t count) {
  const bool isFloat =
      datatypeName(output.datatype).starts_with("FP") || output.datatype == DType::BFloat16;
  const Shape& shape = output.shape;
  return isFloat && (shape.size() == 2 ? shape[0] == static_cast<std::int64_t>(count)
                                       : shape.size() == 1 && count == 1);
}

const NamedTensor& findVectors(const std::vector<NamedTensor>& outputs, std::size_t count) {
  std::vector<const NamedTensor*> found;
  for (const NamedTensor& output : outputs) {
    if (!holdsVectors(output, count)) continue;
    if (output.name == "embedding" || output.name == "embeddings" ||
        output.name == "sentence_embedding") {
      return output;
    }
    found.push_back(&output);
  }
  if (found.size() == 1) return *found[0];
  throw RequestError("the model must return one vector of floats for each text, as its only such " +
                     std::string("output or one called 'embedding'. Its outputs: ") +
                     base::listed(namesOf(outputs)));
}

std::vector<float> asFloats(const NamedTensor& output) {
  std::vector<float> floats(output.count());
  withElementType(*output.datatype, [&]<typename T>(T) {
    const auto* elements = static_cast<const T*>(output.tensor.data());
    for (std::size_t i = 0; i < floats.size(); ++i) floats[i] = static_cast<float>(elements[i]);
  });
  return floats;
}

}  // namespace

EmbeddingRequest parseEmbeddingRequest(std::string_view body) {
  const JsonDocument document(body, "the request");
  const Json::Members members = document.root().toMembers("the request");
  EmbeddingRequest request{
      std::string(requireMember(members, "model", "the request").toString("\"model\"")),
      readTexts(requireMember(members, "input", "the request"))};
  ValueReader values;
  for (const auto& [key, value] : members) {
    if (key == "encoding_format") {
      request.base64 = value.asString() == "base64";
      if (!request.base64 && value.asString() != "float") value.refuse(key, "float or base64");
    } else if (key == "dimensions") {
      request.dimensions = value.toInt(key, 1);
    } else if (key != "model" && key != "input" && key != "user") {
      addParameter(request.rest, key, values.read(value));
    }
  }
  request.rest.valueBytes = values.bytes();
  return request;
}

std::string writeEmbeddings(const EmbeddingRequest& request, std::size_t count,
                            const std::vector<NamedTensor>& outputs, std::size_t tokens,
                            std::string_view warning) {
  const NamedTensor& output = findVectors(outputs, count);
  if (request.dimensions && request.dimensions != output.shape.back()) {
    throw RequestError("\"dimensions\" is " + std::to_string(*request.dimensions) +
                       ", but the model's vectors have " + std::to_string(output.shape.back()));
  }
  const std::vector<float> floats = asFloats(output);
  const std::size_t width = floats.size() / count;
  JsonWriter json;
  json.beginObject().key("object").string("list").key("data").beginArray();
  for (std::uint64_t row = 0; row < count; ++row) {
    json.beginObject().key("object").string("embedding").key("index").number(row).key("embedding");
    const float* first = floats.data() + row * width;
    if (request.base64) {
      json.string(toBase64({reinterpret_cast<const char*>(first), width * sizeof(float)}));
    } else {
      json.beginArray();
      for (std::size_t i = 0; i < width; ++i) json.number(first[i]);
      json.endArray();
    }
    json.endObject();
  }
  json.endArray().key("model").string(request.model);
  if (!warning.empty()) json.key("warning").string(warning);
  json.key("usage").beginObject();
  for (const char* key : {"prompt_tokens", "total_tokens"})
    json.key(key).number(std::uint64_t{tokens});
  return json.endObject().endObject().take();
}

Response openAiError(Status status, std::string_view message) {
  JsonWriter json;
  json.beginObject().key("error").beginObject().key("message").string(message).key("type");
  json.string(status < Status::InternalError ? "invalid_request_error" : "server_error");
  if (status == Status::NotFound) json.key("code").string("model_not_found");
  if (status == Status::Unauthorized) json.key("code").string("invalid_api_key");
  Response response = errorResponse(status, {});
  response.body = json.endObject().endObject().take();
  return response;
}

}  // namespace pyplex::server
