#include "server/protocol/request.h"

#include <algorithm>

#include "server/protocol/tensor_data.h"
#include "server/support/refusal.h"
#include "server/support/text.h"

namespace pyplex::server {
namespace {

Json::Members parametersOf(const Json::Members& members) {
  const auto found = findMember(members, "parameters");
  Json::Members parameters = found ? found->toMembers("\"parameters\"") : Json::Members();
  // Each changes what the data means, so to ignore it would give a wrong answer.
  for (const std::string_view key : {"shared_memory_region", "classification"}) {
    const auto value = findMember(parameters, key);
    if (value && value->asInt() != 0) {
      throw Refusal("this server lacks the extension for the parameter " + inQuotes(key));
    }
  }
  return parameters;
}

template <typename Named>
void checkRoomFor(const std::vector<Named>& others, const std::string& name, const char* kind) {
  if (others.size() == kMaxTensors) {
    throw Refusal("the request has more than " + std::to_string(kMaxTensors) + " " + kind + "s");
  }
  if (std::any_of(others.begin(), others.end(), [&](auto& other) { return other.name == name; })) {
    throw Refusal(std::string(kind) + " " + inQuotes(name) + " is named twice");
  }
}

class InputReader {
 public:
  InputReader(const Buffer& body, std::optional<std::size_t> jsonLength)
      : body_(body), hasBinary_(jsonLength), offset_(jsonLength.value_or(body.size())) {}

  std::vector<NamedTensor> readAll(Json array) {
    std::vector<NamedTensor> inputs;
    for (const Json item : array) {
      const Json::Members members = item.toMembers("each of \"inputs\"");
      NamedTensor input{
          std::string(requireMember(members, "name", "an input").toString("\"name\""))};
      checkRoomFor(inputs, input.name, "input");
      read(input, members);
      inputs.push_back(std::move(input));
    }
    if (offset_ != body_.size()) {
      throw Refusal("the body has " + std::to_string(body_.size() - offset_) +
                    " bytes of binary data that no input's binary_data_size accounts for");
    }
    return inputs;
  }

 private:
  void read(NamedTensor& input, const Json::Members& members) {
    const std::string what = "input " + inQuotes(input.name);
    const std::string datatype = "the datatype of " + what;
    input.datatype =
        datatypeNamed(requireMember(members, "datatype", what).toString(datatype), datatype);
    input.shape = readShape(requireMember(members, "shape", what), "the shape of " + what, 0);
    const std::size_t count = countElements(input, what);
    if (!input.datatype && (strings_ += std::max(count, listsIn(input.shape))) > kMaxStrings) {
      throw Refusal("the request has more than " + std::to_string(kMaxStrings) +
                    " BYTES elements, or lists of them");
    }

    const auto binarySize = findMember(parametersOf(members), "binary_data_size");
    if (!binarySize) {
      return readJsonData(input, count, requireMember(members, "data", what).toArray("\"data\""));
    }
    if (findMember(members, "data")) throw Refusal(what + " has both data and binary_data_size");
    const auto size = static_cast<std::size_t>(binarySize->toInt("binary_data_size", 0));
    if (size > body_.size() - offset_) {
      throw Refusal(what + " has a binary_data_size of " + std::to_string(size) + ", but " +
                    (hasBinary_
                         ? "only " + std::to_string(body_.size() - offset_) + " bytes are left"
                         : "the header Inference-Header-Content-Length is missing"));
    }
    readBinaryData(input, count, {body_.data() + offset_, size}, body_.owner());
    offset_ += size;
  }

  const Buffer& body_;
  const bool hasBinary_;
  std::size_t offset_;
  std::size_t strings_ = 0;
};

ResponseFormat readFormat(const Json::Members& members) {
  ResponseFormat format;
  if (const auto id = findMember(members, "id")) {
    format.id = id->asInt() ? std::to_string(*id->asInt()) : std::string(id->toString("\"id\""));
  }
  if (const auto binary = findMember(parametersOf(members), "binary_data_output")) {
    format.binary = binary->toBool("binary_data_output");
  }
  const auto outputs = findMember(members, "outputs");
  if (!outputs) return format;
  for (const Json item : outputs->toArray("\"outputs\"")) {
    const Json::Members output = item.toMembers("each of \"outputs\"");
    std::string name(requireMember(output, "name", "an output").toString("\"name\""));
    checkRoomFor(format.outputs, name, "output");
    const auto binary = findMember(parametersOf(output), "binary_data");
    format.outputs.push_back(
        {std::move(name), binary ? binary->toBool("binary_data") : format.binary});
  }
  return format;
}

}  // namespace

std::vector<NamedTensor> readInputs(Json inputs) {
  return InputReader(Buffer(), std::nullopt).readAll(inputs.toArray("\"inputs\""));
}

Shape readShape(Json sizes, const std::string& what, std::int64_t least) {
  Shape shape;
  for (const Json size : sizes.toArray(what)) {
    if (shape.size() == kMaxDimensions) {
      throw Refusal(what + " has more than " + std::to_string(kMaxDimensions) + " dimensions");
    }
    const auto value = size.asInt();
    shape.push_back(value && *value >= least ? *value : size.toInt("each size in " + what, least));
  }
  return shape;
}

std::size_t listsIn(const Shape& shape) {
  std::size_t lists = 0;
  std::size_t atLevel = 1;
  for (std::size_t i = 0; i + 1 < shape.size(); ++i) {
    atLevel *= static_cast<std::size_t>(shape[i]);
    lists += atLevel;
  }
  return lists;
}

std::size_t countElements(const NamedTensor& tensor, const std::string& what) {
  const std::size_t limit = tensor.datatype ? kMaxElements : kMaxStrings;
  // Sizes of 0 are left out, since strides are products of the others.
  std::size_t product = 1;
  bool isEmpty = false;
  for (const std::int64_t size : tensor.shape) {
    isEmpty = isEmpty || size == 0;
    if (static_cast<std::size_t>(size) > limit / product) {
      throw Refusal(what + " has the shape " + shapeText(tensor.shape) + ", beyond the limit of " +
                    std::to_string(limit) + " elements");
    }
    product *= static_cast<std::size_t>(std::max<std::int64_t>(size, 1));
  }
  if (!tensor.datatype && listsIn(tensor.shape) > limit) {
    throw Refusal(what + " has the shape " + shapeText(tensor.shape) + ", beyond the limit of " +
                  std::to_string(limit) + " lists");
  }
  return isEmpty ? 0 : product;
}

InferenceRequest parseInferenceRequest(const Buffer& body, std::optional<std::size_t> jsonLength) {
  if (jsonLength > body.size()) {
    throw Refusal("Inference-Header-Content-Length is " + std::to_string(*jsonLength) +
                  ", but the body has only " + std::to_string(body.size()) + " bytes");
  }
  const JsonDocument document(body.view().substr(0, jsonLength.value_or(body.size())),
                              "the request");
  const Json::Members members = document.root().toMembers("the request");
  const Json inputs = requireMember(members, "inputs", "the request").toArray("\"inputs\"");
  return {InputReader(body, jsonLength).readAll(inputs), readFormat(members)};
}

}  // namespace pyplex::server
