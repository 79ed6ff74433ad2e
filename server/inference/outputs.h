// From what a model returns to a response's outputs. There are two steps, because the Batcher
// splits a result after the first and before the second. Each throws ConversionError.
#pragma once

#include <pyplex/value.h>

#include <vector>

#include "server/inference/named_tensor.h"

namespace pyplex::server {

using Outputs = std::vector<NamedTensor>;

/// A dict of the result's arrays, by name. If there are `specs`, they choose and rename the arrays.
Value selectOutputs(const Value& result, const std::vector<TensorSpec>& specs);

/// Converts selectOutputs's dict, and checks it against the same `specs`. Tensors are not copied.
Outputs toOutputs(const Value& selected, const std::vector<TensorSpec>& specs);

}  // namespace pyplex::server
