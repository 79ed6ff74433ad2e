// Inference responses.
#pragma once

#include <string_view>
#include <vector>

#include "server/http/message.h"
#include "server/kserve/request.h"

namespace pyplex::server {

/// Throws RequestError if `format` asks for an output that is not there.
Response writeInferenceResponse(std::string_view model, std::string_view version,
                                const ResponseFormat& format,
                                const std::vector<NamedTensor>& outputs);

}  // namespace pyplex::server
