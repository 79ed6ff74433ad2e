// Reading a list of tensors from JSON, as a request and a configuration's warm-up both give it.
// Each function throws RequestError.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/text.h"
#include "server/errors.h"
#include "server/inference/named_tensor.h"
#include "server/json/reader.h"

namespace pyplex::server {

/// The bytes that follow a request's JSON, in the binary extension.
struct BinaryData {
  std::span<char> bytes;
  /// Keeps them alive, for the tensors that are not copied out.
  std::shared_ptr<void> owner;
};

/// Reads the array "inputs". Those with a binary_data_size must use up `binary` exactly.
std::vector<NamedTensor> readInputs(Json array, std::optional<BinaryData> binary = {});

/// Counts the elements of a request's inputs, and holds them to the limits.
class ElementCounter {
 public:
  /// The number of the input's elements, by its datatype and shape.
  std::size_t add(const NamedTensor& input);

 private:
  std::size_t strings_ = 0;
};

/// Reads an array of sizes, each `min` or more.
Shape readShape(Json sizes, const std::string& what, std::int64_t min);

/// The members of the "parameters" of a request, an input or an output, if it has any.
Json::Members readParameters(const Json::Members& members);

/// Checks that one more input or output, as `kind` says, has a new name and is within the limit.
template <typename Named>
void checkCanAdd(const std::vector<Named>& others, const std::string& name, const char* kind) {
  if (others.size() == kMaxTensors) {
    throw RequestError("the request has more than " + std::to_string(kMaxTensors) + " " + kind +
                       "s");
  }
  if (findNamed(others, name) == nullptr) return;
  throw RequestError(std::string(kind) + " " + base::inQuotes(name) + " is named twice");
}

}  // namespace pyplex::server
