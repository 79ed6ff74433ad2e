// What a request asks for, whichever protocol brought it.
#pragma once

#include <pyplex/value.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/inference/named_tensor.h"

namespace pyplex::server {

/// What the model is to be given.
struct Inputs {
  std::vector<NamedTensor> tensors{};
  /// Each goes to the parameter of its name, or else to **kwargs, or else is an error.
  Kwargs values{};
  /// Each goes to the parameter of its name. Clients also use them for their own ends, so one that
  /// has no place only causes a warning.
  Kwargs parameters{};
  bool sendsParametersToKwargs = false;
};

struct RequestedOutput {
  std::string name;
  /// Empty if the request does not say.
  std::optional<bool> binary{};
  bool base64 = false;
  /// If not 0, the output is replaced by its highest scores, this many.
  std::size_t classes = 0;
};

/// What a request asks of its response.
struct ResponseFormat {
  std::optional<std::string> id{};
  /// Empty means all of them.
  std::vector<RequestedOutput> outputs{};
  /// For the outputs that do not say.
  bool binary = false;
  /// Whether a generator's last item is followed by a message that says so, over gRPC.
  bool marksEnd = false;
};

/// What a response says of where it comes from.
struct Origin {
  std::string_view model;
  std::string_view version;
  /// See Call.
  std::string_view warning{};
};

struct InferenceRequest {
  Inputs inputs{};
  ResponseFormat format{};
  /// In seconds.
  std::optional<double> timeout{};
  /// As in CallOptions.
  int priority = 0;
  /// What inputs.values and inputs.parameters take in memory.
  std::size_t valueBytes = 0;
};

/// Whether a request's parameter of this name is for the server, and so never reaches the model.
bool isProtocolParameter(std::string_view key);

// These take one of the "parameters" of a request, an input or an output. They throw RequestError
// for one that would change the answer and that the server cannot honour.

void addParameter(InferenceRequest& request, std::string_view key, Value value);
void addParameter(RequestedOutput& output, std::string_view key, const Value& value);
/// Call it once the input has its elements.
void addParameter(NamedTensor& input, std::string_view key, const Value& value);

/// The outputs that `format` asks for, in its order and under its names. `specs` are the model's
/// outputs, as far as they are known. Throws RequestError.
std::vector<NamedTensor> chooseOutputs(std::vector<NamedTensor> outputs,
                                       const ResponseFormat& format,
                                       const std::vector<TensorSpec>& specs);

}  // namespace pyplex::server
