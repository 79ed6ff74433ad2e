// ModelInferRequest and its responses. Reading or writing one needs no server and no Python.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/http/buffer.h"
#include "server/inference/request.h"

namespace pyplex::server {

/// What must be known of a request before its model can read the rest.
struct InferHeader {
  std::string model{};
  std::string version{};
  std::string id{};
};

// These throw RequestError.

InferHeader parseInferHeader(std::string_view message);
/// Tensors may share the message's memory.
InferenceRequest parseInferMessage(const Buffer& message);

/// A ModelInferResponse, with every output in raw_output_contents.
std::string writeInferMessage(const Origin& origin, const ResponseFormat& format,
                              const std::vector<NamedTensor>& outputs);
/// The same, inside a ModelStreamInferResponse. `isFinal` tells the client that it is the last one
/// for its request.
std::string writeStreamMessage(const Origin& origin, const ResponseFormat& format,
                               const std::vector<NamedTensor>& outputs, bool isFinal);
/// A ModelStreamInferResponse that ends the request `id` with an error, which must be UTF-8.
std::string writeStreamError(std::string_view id, std::string_view error);

}  // namespace pyplex::server
