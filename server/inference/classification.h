// Triton's classification extension: an output's highest scores, in place of all of them.
#pragma once

#include <cstddef>

#include "server/inference/named_tensor.h"

namespace pyplex::server {

/// BYTES of the form "score:index" or "score:index:label", `count` for each row, the highest first.
/// `spec` describes the output, and may be null. Throws RequestError.
NamedTensor classify(const NamedTensor& scores, std::size_t count, const TensorSpec* spec);

}  // namespace pyplex::server
