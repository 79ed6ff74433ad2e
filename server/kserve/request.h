// The bodies of inference requests. Parsing one needs no server, no model and no Python. Each
// function throws RequestError.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "server/http/buffer.h"
#include "server/inference/request.h"

namespace pyplex::server {

/// `jsonLength` is where the binary data begins, if there is any. Tensors may share the body's
/// memory.
InferenceRequest parseInferenceRequest(const Buffer& body, std::optional<std::size_t> jsonLength);

/// A body that is nothing but the data of one of the model's `inputs`.
InferenceRequest parseRawRequest(const Buffer& body, const std::vector<TensorSpec>& inputs);

/// The generate extension's object, whose keys name the model's `inputs`.
InferenceRequest parseGenerateRequest(std::string_view body, const std::vector<TensorSpec>& inputs);

}  // namespace pyplex::server
