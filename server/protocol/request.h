// Inference requests. Parsing one needs no server, no model and no Python.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "server/json/reader.h"
#include "server/protocol/named_tensor.h"
#include "server/support/buffer.h"

namespace pyplex::server {

constexpr std::size_t kMaxTensors = 4096;
constexpr std::size_t kMaxDimensions = 32;
constexpr std::size_t kMaxElements = std::size_t{1} << 31;
/// In all of a request's BYTES inputs. Each becomes a Python object, many times its size.
constexpr std::size_t kMaxStrings = std::size_t{1} << 20;
/// About what a list, or a string or a number in one, takes on its way to a model.
constexpr std::size_t kBytesPerObject = 176;

/// What a request asks of its response.
struct ResponseFormat {
  struct Output {
    std::string name;
    bool binary;
  };

  std::optional<std::string> id;
  /// Empty means all of them, in binary if `binary` is set.
  std::vector<Output> outputs;
  bool binary = false;
};

struct InferenceRequest {
  std::vector<NamedTensor> inputs;
  ResponseFormat format;
};

/// `jsonLength` is where the binary data begins, if there is any. Tensors may share the body's
/// memory. Throws Refusal.
InferenceRequest parseInferenceRequest(const Buffer& body, std::optional<std::size_t> jsonLength);

/// Reads a request's "inputs", which have no binary data. Throws Refusal.
std::vector<NamedTensor> readInputs(Json inputs);

/// Reads an array of sizes, each `least` or more. Throws Refusal.
Shape readShape(Json sizes, const std::string& what, std::int64_t least);

/// The lists inside the outermost one, at every level. They cost memory even when they are empty.
/// The shape must have passed countElements.
std::size_t listsIn(const Shape& shape);

/// The number of elements. Throws a Refusal about `what` if it is beyond the limits above.
std::size_t countElements(const NamedTensor& tensor, const std::string& what);

}  // namespace pyplex::server
