#include "server/inference/inputs.h"

#include <algorithm>

#include "server/inference/request.h"
#include "server/inference/tensor_data.h"
#include "server/inference/values.h"

namespace pyplex::server {
namespace {

/// Reads an input's elements from its "data", or else takes them from the front of `binary`.
void readElements(NamedTensor& input, std::size_t count, const Json::Members& members,
                  const Json::Members& parameters, const std::string& what,
                  std::optional<BinaryData>& binary) {
  const auto binarySize = findMember(parameters, "binary_data_size");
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

std::size_t ElementCounter::add(const NamedTensor& input) {
  const std::size_t count = countElements(input, "input " + base::inQuotes(input.name));
  if (!input.datatype && (strings_ += std::max(count, listsIn(input.shape))) > kMaxStrings) {
    throw RequestError("the request has more than " + std::to_string(kMaxStrings) +
                       " BYTES elements, or lists of them");
  }
  return count;
}

std::vector<NamedTensor> readInputs(Json array, std::optional<BinaryData> binary) {
  std::vector<NamedTensor> inputs;
  ElementCounter counter;
  ValueReader values;
  for (const Json item : array.toArray("\"inputs\"")) {
    const Json::Members members = item.toMembers("each of \"inputs\"");
    NamedTensor input{std::string(requireMember(members, "name", "an input").toString("\"name\""))};
    checkCanAdd(inputs, input.name, "input");
    const std::string what = "input " + base::inQuotes(input.name);
    const std::string datatype = "the datatype of " + what;
    input.datatype =
        datatypeNamed(requireMember(members, "datatype", what).toString(datatype), datatype);
    input.shape = readShape(requireMember(members, "shape", what), "the shape of " + what, 0);
    const std::size_t count = counter.add(input);
    const Json::Members parameters = readParameters(members);
    // An input in shared memory has no data, and that is not the fault to report.
    if (const auto region = findMember(parameters, "shared_memory_region")) {
      addParameter(input, "shared_memory_region", values.read(*region));
    }
    readElements(input, count, members, parameters, what, binary);
    for (const auto& [key, value] : parameters) addParameter(input, key, values.read(value));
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
  return found ? found->toMembers("\"parameters\"") : Json::Members();
}

}  // namespace pyplex::server
