// Inference requests. Parsing one needs no server, no model and no Python.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "server/http/buffer.h"
#include "server/inference/named_tensor.h"

namespace pyplex::server {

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
  /// In seconds.
  std::optional<double> timeout{};
  /// As in CallOptions.
  int priority = 0;
};

/// `jsonLength` is where the binary data begins, if there is any. Tensors may share the body's
/// memory. Throws RequestError.
InferenceRequest parseInferenceRequest(const Buffer& body, std::optional<std::size_t> jsonLength);

}  // namespace pyplex::server
