#include "server/kserve/request.h"

#include <algorithm>
#include <limits>

#include "server/errors.h"
#include "server/inference/inputs.h"

namespace pyplex::server {
namespace {

ResponseFormat readFormat(const Json::Members& members) {
  ResponseFormat format;
  if (const auto id = findMember(members, "id")) {
    format.id = id->asInt() ? std::to_string(*id->asInt()) : std::string(id->toString("\"id\""));
  }
  if (const auto binary = findMember(readParameters(members), "binary_data_output")) {
    format.binary = binary->toBool("binary_data_output");
  }
  const auto outputs = findMember(members, "outputs");
  if (!outputs) return format;
  for (const Json item : outputs->toArray("\"outputs\"")) {
    const Json::Members output = item.toMembers("each of \"outputs\"");
    std::string name(requireMember(output, "name", "an output").toString("\"name\""));
    checkCanAdd(format.outputs, name, "output");
    const auto binary = findMember(readParameters(output), "binary_data");
    format.outputs.push_back(
        {std::move(name), binary ? binary->toBool("binary_data") : format.binary});
  }
  return format;
}

/// These are as in Triton: microseconds, priority 1 goes first, and 0 is as if it were absent.
void readScheduling(const Json::Members& parameters, InferenceRequest& request) {
  const auto read = [&](std::string_view key) -> std::uint64_t {
    const auto value = findMember(parameters, key);
    if (value && !value->asUnsigned()) value->refuse(key, "a whole number from 0 up");
    return value ? *value->asUnsigned() : 0;
  };
  if (const std::uint64_t timeout = read("timeout")) {
    request.timeout = static_cast<double>(timeout) / 1e6;
  }
  if (const std::uint64_t priority = read("priority")) {
    constexpr int kUsualPriority = 2;
    constexpr std::uint64_t kLast = std::numeric_limits<int>::max();
    request.priority = kUsualPriority - static_cast<int>(std::min(priority, kLast));
  }
}

}  // namespace

InferenceRequest parseInferenceRequest(const Buffer& body, std::optional<std::size_t> jsonLength) {
  if (jsonLength > body.size()) {
    throw RequestError("Inference-Header-Content-Length is " + std::to_string(*jsonLength) +
                       ", but the body has only " + std::to_string(body.size()) + " bytes");
  }
  const JsonDocument document(body.view().substr(0, jsonLength.value_or(body.size())),
                              "the request");
  const Json::Members members = document.root().toMembers("the request");
  std::optional<BinaryData> binary;
  if (jsonLength) binary = {std::span(body.data(), body.size()).subspan(*jsonLength), body.owner()};
  InferenceRequest request{
      readInputs(requireMember(members, "inputs", "the request"), std::move(binary)),
      readFormat(members)};
  readScheduling(readParameters(members), request);
  return request;
}

}  // namespace pyplex::server
