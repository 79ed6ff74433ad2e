// From what a model returns to a response's outputs.
#pragma once

#include <pyplex/value.h>

#include <exception>
#include <functional>
#include <vector>

#include "server/models/config.h"

namespace pyplex::server {

using Outputs = std::vector<NamedTensor>;

/// Receives a call's outputs or else its error, once. The outputs may alias a model's buffers, so
/// they are only sure to stay as they are until it returns.
using Done = std::function<void(Outputs outputs, const std::exception_ptr& error)>;

/// Names each tensor, scalar and list in `result`. A signature that is not empty selects, renames
/// and checks them. Throws ConversionError.
Outputs toOutputs(const Value& result, const std::vector<TensorSpec>& signature);

}  // namespace pyplex::server
