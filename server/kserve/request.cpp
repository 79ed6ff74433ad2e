#include "server/kserve/request.h"

#include <algorithm>
#include <limits>

#include "server/errors.h"
#include "server/inference/inputs.h"
#include "server/inference/tensor_data.h"
#include "server/inference/values.h"

namespace pyplex::server {
namespace {

std::optional<std::string> readId(const Json::Members& members) {
  const auto id = findMember(members, "id");
  if (!id) return std::nullopt;
  return id->asInt() ? std::to_string(*id->asInt()) : std::string(id->toString("\"id\""));
}

std::vector<RequestedOutput> readOutputs(Json array, ValueReader& values) {
  std::vector<RequestedOutput> outputs;
  for (const Json item : array.toArray("\"outputs\"")) {
    const Json::Members members = item.toMembers("each of \"outputs\"");
    RequestedOutput output{
        std::string(requireMember(members, "name", "an output").toString("\"name\""))};
    checkCanAdd(outputs, output.name, "output");
    for (const auto& [key, value] : readParameters(members)) {
      addParameter(output, key, values.read(value));
    }
    outputs.push_back(std::move(output));
  }
  return outputs;
}

/// The shape in which `count` elements fit the spec. Of two sizes that vary, the first is 1.
Shape shapeFor(const TensorSpec& spec, std::size_t count) {
  Shape shape = spec.shape;
  if (std::count(shape.begin(), shape.end(), -1) > 1 && shape[0] == -1) shape[0] = 1;
  const auto varying = std::find(shape.begin(), shape.end(), -1);
  if (varying == shape.end()) return shape;
  *varying = 1;
  const std::string what = "input " + base::inQuotes(spec.name);
  if (std::find(varying, shape.end(), -1) != shape.end()) {
    throw RequestError(what + " has the shape " + shapeText(spec.shape) +
                       ", so the size of a raw body cannot tell its sizes");
  }
  const std::size_t fixed = countElements({spec.name, spec.datatype, shape}, what);
  *varying = fixed == 0 ? 0 : static_cast<std::int64_t>(count / fixed);
  return shape;
}

/// What torch.tensor would choose for these nested arrays.
Datatype datatypeOf(Json json) {
  if (!json.isArray())
    return json.asBool() ? DType::Bool : json.isFloat() ? DType::Float32 : DType::Int64;
  Datatype datatype = DType::Float32;
  for (const Json item : json) {
    if ((datatype = datatypeOf(item)) == DType::Float32) break;
  }
  return datatype;
}

/// A tensor from a number, a string or nested arrays. Missing dimensions are added in front.
NamedTensor readTensor(const TensorSpec& spec, Json json, ElementCounter& counter) {
  NamedTensor input{spec.name, spec.isKnown ? spec.datatype : datatypeOf(json)};
  for (Json level = json; level.isArray();) {
    if (input.shape.size() == kMaxDimensions) json.refuse(spec.name, "nested less deeply");
    std::int64_t& size = input.shape.emplace_back(0);
    for (auto at = level.begin(), end = level.end(); at != end; ++at) ++size;
    if (size == 0) break;
    level = *level.begin();
  }
  readJsonData(input, counter.add(input), json);
  if (spec.isKnown && input.shape.size() < spec.shape.size()) {
    // A list of strings for the shape [-1, 1] is a batch of them.
    const bool isColumn = spec.shape.back() == 1;
    input.shape.insert(isColumn ? input.shape.end() : input.shape.begin(),
                       spec.shape.size() - input.shape.size(), 1);
    if (input.datatype) {
      input.tensor = Tensor::copyOf(input.tensor.data(), input.shape, *input.datatype);
    }
  }
  return input;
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
  InferenceRequest request;
  request.inputs.tensors =
      readInputs(requireMember(members, "inputs", "the request"), std::move(binary));
  request.format.id = readId(members);
  ValueReader values;
  if (const auto outputs = findMember(members, "outputs")) {
    request.format.outputs = readOutputs(*outputs, values);
  }
  for (const auto& [key, value] : readParameters(members)) {
    addParameter(request, key, values.read(value));
  }
  request.valueBytes = values.bytes();
  return request;
}

InferenceRequest parseRawRequest(const Buffer& body, const std::vector<TensorSpec>& inputs) {
  const auto required = std::count_if(inputs.begin(), inputs.end(),
                                      [](const TensorSpec& input) { return !input.isOptional; });
  if (inputs.empty() || required > 1) {
    throw RequestError("a raw body (Inference-Header-Content-Length: 0) is one input, but the " +
                       std::string("model's inputs are ") + base::listed(namesOf(inputs)));
  }
  const TensorSpec& spec = *mainInput(inputs);
  const std::string what = "input " + base::inQuotes(spec.name);
  if (!spec.isKnown && spec.isTensor) {
    throw RequestError("a raw body does not tell the datatype of " + what +
                       ". Declare \"inputs\" in the model's configuration");
  }
  NamedTensor input{spec.name};
  if (spec.isKnown && spec.datatype) {
    input.datatype = spec.datatype;
    input.shape = shapeFor(spec, body.size() / dtypeSize(*spec.datatype));
    readBinaryData(input, countElements(input, what), {body.data(), body.size()}, body.owner());
  } else {
    input.shape = Shape(spec.shape.size(), 1);
    input.strings.emplace_back(body.view());
    input.isBinary = true;
  }
  InferenceRequest request{.format = {.binary = true}};
  request.inputs.tensors.push_back(std::move(input));
  return request;
}

InferenceRequest parseGenerateRequest(std::string_view body,
                                      const std::vector<TensorSpec>& inputs) {
  const JsonDocument document(body, "the request");
  const Json::Members members = document.root().toMembers("the request");
  const Json::Members parameters = readParameters(members);
  InferenceRequest request;
  ValueReader values;
  ElementCounter counter;
  // Returns false unless it is an input that must be a tensor.
  const auto addTensor = [&](const TensorSpec* spec, Json json) {
    if (spec == nullptr || !spec->isTensor) return false;
    checkCanAdd(request.inputs.tensors, spec->name, "input");
    request.inputs.tensors.push_back(readTensor(*spec, json, counter));
    return true;
  };
  for (const auto& [key, json] : members) {
    const TensorSpec* spec = findNamed(inputs, key);
    // The extension's own keys, unless the model has an input of that name.
    if (key == "parameters" || (spec == nullptr && key == "stream")) continue;
    if (spec == nullptr && key == "id") {
      request.format.id = readId(members);
      continue;
    }
    if (spec == nullptr && key == "text_input") spec = mainInput(inputs);
    if (addTensor(spec, json)) continue;
    if (spec == nullptr && isProtocolParameter(key)) {
      addParameter(request, key, values.read(json));
    } else {
      request.inputs.values.emplace_back(spec != nullptr ? spec->name : key, values.read(json));
    }
  }
  for (const auto& [key, json] : parameters) {
    const TensorSpec* spec = isProtocolParameter(key) ? nullptr : findNamed(inputs, key);
    if (addTensor(spec, json) || (spec == nullptr && key == "stream")) continue;
    addParameter(request, key, values.read(json));
  }
  request.inputs.sendsParametersToKwargs = true;
  request.valueBytes = values.bytes();
  return request;
}

}  // namespace pyplex::server
