#include "server/grpc/messages.h"

#include <climits>
#include <type_traits>

#include "server/grpc/wire.h"
#include "server/inference/inputs.h"
#include "server/inference/tensor_data.h"

namespace pyplex::server {
namespace {

/// ModelInferRequest and ModelInferResponse, which differ only after the tensors.
enum InferField : std::uint8_t {
  kModelName = 1,
  kModelVersion,
  kId,
  kParameters,
  kTensors,
  kRequestedOutputs = 6,
  kRawInputs = 7,
  kRawOutputs = 6,
};
/// InferInputTensor and InferOutputTensor.
enum TensorField : std::uint8_t {
  kTensorName = 1,
  kDatatype,
  kShape,
  kTensorParameters,
  kContents
};
/// InferRequestedOutputTensor.
enum RequestedField : std::uint8_t { kRequestedName = 1, kRequestedParameters };
/// InferParameter, which has one of these.
enum ParameterField : std::uint8_t { kBool = 1, kInt64, kString, kDouble, kUInt64 };
/// InferTensorContents.
enum ContentsField : std::uint8_t {
  kBools = 1,
  kInts,
  kInt64s,
  kUInts,
  kUInt64s,
  kFloats,
  kDoubles,
  kBytes,
};
constexpr const char* kContentsNames[] = {"bool",   "int",  "int64", "uint",
                                          "uint64", "fp32", "fp64",  "bytes"};
/// ModelStreamInferResponse.
enum StreamField : std::uint8_t { kErrorMessage = 1, kInferResponse };

using Views = std::vector<std::string_view>;

std::string textIn(std::string_view bytes, const char* what) {
  if (!base::isUtf8(bytes)) throw RequestError(std::string(what) + " is not UTF-8");
  return std::string(bytes);
}

void collect(Views& views, const WireField& field, const char* what) {
  if (views.size() == kMaxTensors) {
    throw RequestError("the request has more than " + std::to_string(kMaxTensors) + " " + what);
  }
  views.push_back(field.bytes());
}

/// Gives `target` each of a map's entries.
template <typename Target>
void addParameters(Target& target, const Views& entries) {
  for (const std::string_view entry : entries) {
    Value value;
    forEachField(stringIn(entry, kMapValue), [&](const WireField& field) {
      if (field.number() == kBool) value = field.integer() != 0;
      if (field.number() == kInt64) value = static_cast<std::int64_t>(field.integer());
      if (field.number() == kString) value = textIn(field.bytes(), "a parameter's string");
      if (field.number() == kDouble) value = field.real();
      if (field.number() != kUInt64) return;
      const std::uint64_t number = field.integer();
      value = number <= INT64_MAX ? Value(number) : Value(static_cast<double>(number));
    });
    const std::string key = textIn(stringIn(entry, kMapKey), "a parameter's name");
    if (!value.isNone()) addParameter(target, key, std::move(value));
  }
}

/// Where elements of this type go. 16-bit floats have no such field.
template <typename T>
constexpr ContentsField kFieldFor = std::is_same_v<T, bool>     ? kBools
                                    : std::is_same_v<T, float>  ? kFloats
                                    : std::is_same_v<T, double> ? kDoubles
                                    : std::is_signed_v<T>       ? (sizeof(T) < 8 ? kInts : kInt64s)
                                                          : (sizeof(T) < 8 ? kUInts : kUInt64s);

/// Fills in an input from an InferTensorContents.
class ContentsReader {
 public:
  ContentsReader(NamedTensor& input, std::size_t count) : input_(input), count_(count) {}

  void read(std::string_view contents) {
    // Each element takes a byte at least, so memory is allocated only for what was sent.
    if (count_ > contents.size()) refuseCount();
    if (!input_.datatype) {
      forEachIn(contents, kBytes, [this](const WireField& field) {
        nextIndex();
        input_.strings.emplace_back(field.bytes());
      });
    } else {
      input_.tensor = Tensor::empty(input_.shape, *input_.datatype);
      withElementType(*input_.datatype, [&]<typename T>(T) { readNumbers<T>(contents); });
    }
    if (read_ != count_) refuseCount();
  }

 private:
  [[noreturn]] void refuse(const std::string& fault) const {
    throw RequestError("input " + base::inQuotes(input_.name) + " is " +
                       std::string(datatypeName(input_.datatype)) + " " + shapeText(input_.shape) +
                       ", " + fault);
  }

  [[noreturn]] void refuseCount() const {
    refuse("but its contents do not have " + std::to_string(count_) + " elements");
  }

  std::size_t nextIndex() {
    if (read_ == count_) refuseCount();
    return read_++;
  }

  template <typename Visit>
  void forEachIn(std::string_view contents, ContentsField wanted, Visit visit) const {
    forEachField(contents, [&](const WireField& field) {
      if (field.number() == wanted) return visit(field);
      if (field.number() > kBytes) return;
      refuse(std::string("so its elements belong in ") + kContentsNames[wanted - 1] + "_contents");
    });
  }

  template <typename T>
  void readNumbers(std::string_view contents) {
    if constexpr (!std::is_arithmetic_v<T>) {
      if (!contents.empty()) refuse("so its elements belong in raw_input_contents");
    } else {
      auto* elements = static_cast<T*>(input_.tensor.data());
      const auto store = [&](T element) { elements[nextIndex()] = element; };
      forEachIn(contents, kFieldFor<T>, [&](const WireField& field) {
        if constexpr (std::is_same_v<T, float>) {
          field.forEachFloat(store);
        } else if constexpr (std::is_same_v<T, double>) {
          field.forEachDouble(store);
        } else {
          field.forEachInteger([&](std::uint64_t bits) {
            if (static_cast<std::uint64_t>(static_cast<T>(bits)) != bits) {
              refuse("but element " + std::to_string(read_) + " does not fit that type");
            }
            store(static_cast<T>(bits));
          });
        }
      });
    }
  }

  NamedTensor& input_;
  const std::size_t count_;
  std::size_t read_ = 0;
};

/// An InferInputTensor, whose elements have not been read.
struct InputMessage {
  explicit InputMessage(std::string_view message) {
    input.name = textIn(stringIn(message, kTensorName), "an input's name");
    const std::string what = "input " + base::inQuotes(input.name);
    input.datatype = datatypeNamed(stringIn(message, kDatatype), "the datatype of " + what);
    forEachField(message, [&](const WireField& field) {
      if (field.number() == kTensorParameters) collect(parameters, field, "parameters");
      if (field.number() == kContents) {
        if (contents) throw RequestError(what + " has its contents twice");
        contents = field.bytes();
      }
      if (field.number() != kShape) return;
      field.forEachInteger([&](std::uint64_t size) {
        if (size > INT64_MAX) throw RequestError(what + " has a negative size in its shape");
        if (input.shape.size() == kMaxDimensions) {
          throw RequestError(what + " has more than " + std::to_string(kMaxDimensions) +
                             " dimensions");
        }
        input.shape.push_back(static_cast<std::int64_t>(size));
      });
    });
  }

  NamedTensor input;
  Views parameters;
  std::optional<std::string_view> contents;
};

/// An input that has no contents takes the next of `raws`. KServe's client mixes the two forms.
std::vector<NamedTensor> readTensors(const Buffer& message, const Views& tensors,
                                     const Views& raws) {
  std::vector<NamedTensor> inputs;
  ElementCounter counter;
  auto raw = raws.begin();
  for (const std::string_view tensor : tensors) {
    auto [input, parameters, contents] = InputMessage(tensor);
    checkCanAdd(inputs, input.name, "input");
    const std::size_t count = counter.add(input);
    // An input in shared memory has no data, and that is not the fault to report.
    NamedTensor withoutData{input.name};
    addParameters(withoutData, parameters);
    const bool isRaw = !contents || (contents->empty() && raws.size() == tensors.size());
    if (isRaw && raw != raws.end()) {
      char* first = message.data() + (raw->data() - message.data());
      readBinaryData(input, count, {first, raw->size()}, message.owner());
      ++raw;
    } else {
      ContentsReader(input, count).read(contents.value_or(""));
    }
    addParameters(input, parameters);
    inputs.push_back(std::move(input));
  }
  if (raw != raws.end()) {
    throw RequestError("raw_input_contents has " + std::to_string(raws.size()) +
                       " entries, which is more than there are inputs without contents");
  }
  return inputs;
}

RequestedOutput readRequestedOutput(std::string_view message) {
  RequestedOutput output{textIn(stringIn(message, kRequestedName), "an output's name")};
  Views parameters;
  forEachField(message, [&](const WireField& field) {
    if (field.number() == kRequestedParameters) collect(parameters, field, "parameters");
  });
  addParameters(output, parameters);
  return output;
}

/// `fill` writes the InferParameter.
template <typename Fill>
void writeParameter(WireWriter& response, std::string_view key, Fill fill) {
  WireWriter entry(response, kParameters);
  addString(entry, kMapKey, key);
  WireWriter value(entry, kMapValue);
  fill(value);
}

void writeFinal(WireWriter& response, bool isFinal) {
  writeParameter(response, "triton_final_response",
                 [&](WireWriter& value) { value.add_bool(kBool, isFinal); });
}

/// A string with room for the response, so that its tensors are copied only once.
std::string roomFor(const std::vector<NamedTensor>& outputs) {
  constexpr std::size_t kBytesPerName = 128;
  std::size_t size = 2 * kBytesPerName;
  for (const NamedTensor& output : outputs) size += binarySize(output) + kBytesPerName;
  if (size > INT_MAX) {
    throw RequestError("the response is larger than gRPC's limit of 2 GiB. Use HTTP",
                       ErrorKind::BodyTooLarge);
  }
  std::string message;
  message.reserve(size);
  return message;
}

void writeResponse(WireWriter& response, const Origin& origin, const ResponseFormat& format,
                   const std::vector<NamedTensor>& outputs) {
  addString(response, kModelName, origin.model);
  addString(response, kModelVersion, origin.version);
  if (format.id) addString(response, kId, *format.id);
  if (!origin.warning.empty()) {
    writeParameter(response, "warning", [&](WireWriter& value) {
      addString(value, kString, base::asUtf8(origin.warning));
    });
  }
  for (const NamedTensor& output : outputs) {
    WireWriter tensor(response, kTensors);
    addString(tensor, kTensorName, output.name);
    addString(tensor, kDatatype, datatypeName(output.datatype));
    tensor.add_packed_int64(kShape, output.shape.begin(), output.shape.end());
  }
  for (const NamedTensor& output : outputs) {
    if (output.tensor.nbytes() > 0) {
      response.add_bytes(kRawOutputs, static_cast<const char*>(output.tensor.data()),
                         output.tensor.nbytes());
    } else {
      std::string strings;
      appendBinaryData(strings, output);
      response.add_bytes(kRawOutputs, strings);
    }
  }
}

}  // namespace

InferHeader parseInferHeader(std::string_view message) {
  InferHeader header;
  forEachField(message, [&](const WireField& field) {
    if (field.number() == kModelName) header.model = field.bytes();
    if (field.number() == kModelVersion) header.version = field.bytes();
    if (field.number() == kId) header.id = textIn(field.bytes(), "the request's id");
  });
  return header;
}

InferenceRequest parseInferMessage(const Buffer& message) {
  InferenceRequest request;
  Views parameters, tensors, raws, outputs;
  forEachField(message.view(), [&](const WireField& field) {
    if (field.number() == kId) request.format.id = textIn(field.bytes(), "the request's id");
    if (field.number() == kParameters) collect(parameters, field, "parameters");
    if (field.number() == kTensors) collect(tensors, field, "inputs");
    if (field.number() == kRawInputs) collect(raws, field, "inputs");
    if (field.number() == kRequestedOutputs) collect(outputs, field, "outputs");
  });
  request.inputs.tensors = readTensors(message, tensors, raws);
  for (const std::string_view each : outputs) {
    RequestedOutput output = readRequestedOutput(each);
    checkCanAdd(request.format.outputs, output.name, "output");
    request.format.outputs.push_back(std::move(output));
  }
  addParameters(request, parameters);
  return request;
}

std::string writeInferMessage(const Origin& origin, const ResponseFormat& format,
                              const std::vector<NamedTensor>& outputs) {
  std::string message = roomFor(outputs);
  WireWriter response(message);
  writeResponse(response, origin, format, outputs);
  return message;
}

std::string writeStreamMessage(const Origin& origin, const ResponseFormat& format,
                               const std::vector<NamedTensor>& outputs, bool isFinal) {
  std::string message = roomFor(outputs);
  WireWriter outer(message);
  WireWriter response(outer, kInferResponse);
  writeResponse(response, origin, format, outputs);
  writeFinal(response, isFinal);
  response.commit();
  return message;
}

std::string writeStreamError(std::string_view id, std::string_view error) {
  std::string message;
  WireWriter outer(message);
  // An empty one would stand for a success.
  addString(outer, kErrorMessage, error.empty() ? "the request failed" : error);
  WireWriter response(outer, kInferResponse);
  addString(response, kId, id);
  writeFinal(response, true);
  response.commit();
  return message;
}

}  // namespace pyplex::server
