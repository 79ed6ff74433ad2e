// The bodies of OpenAI's embeddings API. Reading or writing one needs no server and no Python.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/message.h"
#include "server/inference/request.h"

namespace pyplex::server {

struct EmbeddingRequest {
  std::string model;
  std::vector<std::string> texts{};
  bool base64 = false;
  std::optional<std::int64_t> dimensions{};
  /// The keys that OpenAI does not define, as a request's parameters.
  InferenceRequest rest{};
};

/// Throws RequestError.
EmbeddingRequest parseEmbeddingRequest(std::string_view body);

/// Writes the output that has a vector for each of `count` texts. Throws RequestError if there is
/// none, or if its width is not what `request` asks for.
std::string writeEmbeddings(const EmbeddingRequest& request, std::size_t count,
                            const std::vector<NamedTensor>& outputs, std::size_t tokens,
                            std::string_view warning = {});

Response openAiError(Status status, std::string_view message);

}  // namespace pyplex::server
