#include "server/inference/inputs.h"

#include <algorithm>

#include "server/inference/tensor_data.h"

namespace pyplex::server {
namespace {

/// Reads an input's elements from its "data", or else takes them from the front of `binary`.
void readElements(NamedTensor& input, std::size_t count, const Json::Members& members,
                  const std::string& what, std::optional<BinaryData>& binary) {
  const auto binarySize = findMember(readParameters(members), "binary_data_size");
  if (!binarySize) {
    return readJsonData(input, count, requireMember(members, "data", what).toArray("\"data\""));
  }
  if (findMember(members, "data")) throw RequestError(what + " has both data and binary_data_size");
  const auto size = static_cast<std::size_t>(binarySize->toInt("binary_data_size", 0));
  const BinaryData left = binary.value_or(BinaryData());
  if (size > left.bytes.size()) {
    throw RequestError(what + " has a binary_data_size of " + std::to_string(size) + ", but " +
                       (binary ? "only " + std::to_string(left.bytes.size()) + " bytes are left"
                               : "the header Inference-Header-Content-Length is missing"));
  }
  readBinaryData(input, count, left.bytes.first(size), left.owner);
  if (binary) binary->bytes = left.bytes.subspan(size);
}

}  // namespace

std::vector<NamedTensor> readInputs(Json array, std::optional<BinaryData> binary) {
  std::vector<NamedTensor> inputs;
  std::size_t strings = 0;
  for (const Json item : array.toArray("\"inputs\"")) {
    const Json::Members members = item.toMembers("each of \"inputs\"");
    NamedTensor input{std::string(requireMember(members, "name", "an input").toString("\"name\""))};
    checkCanAdd(inputs, input.name, "input");
    const std::string what = "input " + base::inQuotes(input.name);
    const std::string datatype = "the datatype of " + what;
    input.datatype =
        datatypeNamed(requireMember(members, "datatype", what).toString(datatype), datatype);
    input.shape = readShape(requireMember(members, "shape", what), "the shape of " + what, 0);
    const std::size_t count = countElements(input, what);
    if (!input.datatype && (strings += std::max(count, listsIn(input.shape))) > kMaxStrings) {
      throw RequestError("the request has more than " + std::to_string(kMaxStrings) +
                         " BYTES elements, or lists of them");
    }
    readElements(input, count, members, what, binary);
    inputs.push_back(std::move(input));
  }
  if (binary && !binary->bytes.empty()) {
    throw RequestError("the body has " + std::to_string(binary->bytes.size()) +
                       " bytes of binary data that no input's binary_data_size accounts for");
  }
  return inputs;
}

Shape readShape(Json sizes, const std::string& what, std::int64_t min) {
  Shape shape;
  for (const Json size : sizes.toArray(what)) {
    if (shape.size() == kMaxDimensions) {
      throw RequestError(what + " has more than " + std::to_string(kMaxDimensions) + " dimensions");
    }
    const auto value = size.asInt();
    shape.push_back(value && *value >= min ? *value : size.toInt("each size in " + what, min));
  }
  return shape;
}

Json::Members readParameters(const Json::Members& members) {
  const auto found = findMember(members, "parameters");
  Json::Members parameters = found ? found->toMembers("\"parameters\"") : Json::Members();
  // Each changes what the data means, so to ignore it would give a wrong answer.
  for (const std::string_view key : {"shared_memory_region", "classification"}) {
    const auto value = findMember(parameters, key);
    if (value && value->asInt() != 0) {
      throw RequestError("this server lacks the extension for the parameter " +
                         base::inQuotes(key));
    }
  }
  return parameters;
}

}  // namespace pyplex::server
