#include "server/inference/request.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text.h"
#include "server/errors.h"
#include "server/inference/classification.h"
#include "server/inference/values.h"
#include "server/json/base64.h"

namespace pyplex::server {
namespace {

/// What a request that names no priority counts as.
constexpr int kUsualPriority = 2;

[[noreturn]] void refuseValue(std::string_view key, const char* expected, const Value& value) {
  throw RequestError(std::string(key) + " must be " + expected + ", and is " + valueText(value));
}

bool toFlag(std::string_view key, const Value& value) {
  if (!value.isBool()) refuseValue(key, "true or false", value);
  return value.toBool();
}

double toCount(std::string_view key, const Value& value) {
  const double count = value.isInt() || value.isFloat() ? value.toFloat() : -1;
  if (count < 0 || count != std::trunc(count)) refuseValue(key, "a whole number from 0 up", value);
  return count;
}

/// Clients send 0, "" or false for an extension that they are not using.
bool isUnset(const Value& value) {
  return value == Value(0) || value == Value("") || value == Value(false);
}

void refuseSharedMemory(std::string_view key, const Value& value) {
  if (key != "shared_memory_region" || isUnset(value)) return;
  throw RequestError(
      "this server lacks the shared memory extension, which the parameter 'shared_memory_region' "
      "needs");
}

void refuseClassification(std::string_view key, const Value& value) {
  if (key != "classification" || isUnset(value)) return;
  throw RequestError("the parameter 'classification' belongs to one of \"outputs\"");
}

bool asksForBase64(std::string_view key, const Value& value) {
  return key == "content_type" && value == Value("base64");
}

/// Triton's clients call a TorchScript model's outputs NAME__0, NAME__1 and so on.
const NamedTensor& findOutput(const std::vector<NamedTensor>& outputs, const std::string& name) {
  if (const NamedTensor* found = findNamed(outputs, name)) return *found;
  if (const std::optional<std::size_t> index = indexInName(name)) {
    if (const auto* found = findNamed(outputs, "output_" + std::to_string(*index))) return *found;
    // Numbered outputs keep their numbers when one of them is None.
    if (*index < outputs.size() && !outputs[*index].name.starts_with("output_")) {
      return outputs[*index];
    }
  }
  throw RequestError("the model has no output " + base::inQuotes(name) +
                     ". Its outputs: " + base::listed(namesOf(outputs)));
}

}  // namespace

bool isProtocolParameter(std::string_view key) {
  // clang-format off
  constexpr std::string_view kKeys[] = {
      "timeout", "priority", "binary_data_output", "triton_enable_empty_final_response",
      "sequence_id", "sequence_start", "sequence_end", "shared_memory_region", "classification",
      "content_type", "headers"};  // MLServer's clients add these two.
  // clang-format on
  return std::find(std::begin(kKeys), std::end(kKeys), key) != std::end(kKeys);
}

void addParameter(InferenceRequest& request, std::string_view key, Value value) {
  refuseSharedMemory(key, value);
  refuseClassification(key, value);
  // `timeout` and `priority` are as in Triton: microseconds, 1 goes first, and 0 is as if absent.
  if (key == "timeout") {
    if (const double timeout = toCount(key, value); timeout > 0) request.timeout = timeout / 1e6;
  } else if (key == "priority") {
    const double priority = std::min<double>(toCount(key, value), std::numeric_limits<int>::max());
    if (priority > 0) request.priority = kUsualPriority - static_cast<int>(priority);
  } else if (key == "binary_data_output") {
    request.format.binary = toFlag(key, value);
  } else if (key == "triton_enable_empty_final_response") {
    request.format.marksEnd = toFlag(key, value);
  } else if (key == "sequence_id" || key == "sequence_start" || key == "sequence_end") {
    if (isUnset(value)) return;
    throw RequestError("this server lacks the sequence extension, which the parameter " +
                       base::inQuotes(key) +
                       " needs: it keeps no state for a client. Send the state as an input");
  } else if (asksForBase64(key, value)) {
    for (NamedTensor& input : request.inputs.tensors) {
      if (!input.datatype) addParameter(input, key, value);
    }
  } else if (!isProtocolParameter(key)) {
    if (request.inputs.parameters.size() == kMaxTensors) {
      throw RequestError("the request has more than " + std::to_string(kMaxTensors) +
                         " parameters");
    }
    request.inputs.parameters.emplace_back(key, std::move(value));
  }
}

void addParameter(RequestedOutput& output, std::string_view key, const Value& value) {
  refuseSharedMemory(key, value);
  if (key == "binary_data") output.binary = toFlag(key, value);
  if (asksForBase64(key, value)) output.base64 = true;
  if (key == "classification") {
    output.classes = static_cast<std::size_t>(std::min<double>(toCount(key, value), kMaxElements));
  }
}

void addParameter(NamedTensor& input, std::string_view key, const Value& value) {
  refuseSharedMemory(key, value);
  refuseClassification(key, value);
  if (!asksForBase64(key, value) || input.isBinary) return;
  const std::string what = "input " + base::inQuotes(input.name);
  if (input.datatype) throw RequestError(what + " has the content_type base64, so must be BYTES");
  const std::string element = "an element of " + what;
  for (std::string& text : input.strings) text = fromBase64(text, element);
  input.isBinary = true;
}

std::vector<NamedTensor> chooseOutputs(std::vector<NamedTensor> outputs,
                                       const ResponseFormat& format,
                                       const std::vector<TensorSpec>& specs) {
  if (format.outputs.empty()) return outputs;
  std::vector<NamedTensor> chosen;
  for (const RequestedOutput& wanted : format.outputs) {
    const NamedTensor& found = findOutput(outputs, wanted.name);
    NamedTensor& output = chosen.emplace_back(
        wanted.classes > 0 ? classify(found, wanted.classes, findNamed(specs, found.name)) : found);
    output.name = wanted.name;
    if (!wanted.base64 || output.datatype) continue;
    for (std::string& bytes : output.strings) bytes = toBase64(bytes);
  }
  return chosen;
}

}  // namespace pyplex::server
