#include "server/repository/config.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/model_paths.h"
#include "base/text.h"
#include "server/errors.h"
#include "server/inference/inputs.h"
#include "server/json/reader.h"

namespace pyplex::server {
namespace {

/// An object's members. It refuses an unknown key, since a misspelt setting would do nothing.
Json::Members settingsOf(Json object, const std::string& what,
                         const std::vector<std::string>& known) {
  Json::Members members = object.toMembers(what);
  for (const auto& [key, value] : members) {
    if (std::find(known.begin(), known.end(), key) != known.end()) continue;
    throw RequestError(what + " has the unknown key " + base::inQuotes(key) +
                       ". Its keys: " + base::listed(known));
  }
  return members;
}

double readSeconds(Json value, std::string_view key) {
  if (const auto seconds = value.asDouble(); seconds > 0.0) return *seconds;
  value.refuse(key, "a number of seconds above 0");
}

std::vector<TensorSpec> readSignature(Json array, const std::string& key) {
  std::vector<std::string> known{"name", "datatype", "shape", "optional"};
  if (key == "outputs") known.emplace_back("labels");
  std::vector<TensorSpec> specs;
  for (const Json item : array.toArray(key)) {
    if (specs.size() == kMaxTensors) {
      throw RequestError(key + " has more than " + std::to_string(kMaxTensors) + " entries");
    }
    const std::string what = key + "[" + std::to_string(specs.size()) + "]";
    const Json::Members members = settingsOf(item, what, known);
    TensorSpec spec{std::string(requireMember(members, "name", what).toString(what + ".name"))};
    const std::string datatype = what + ".datatype";
    spec.datatype =
        datatypeNamed(requireMember(members, "datatype", what).toString(datatype), datatype);
    spec.shape = readShape(requireMember(members, "shape", what), what + ".shape", -1);
    if (const auto optional = findMember(members, "optional")) {
      spec.isOptional = optional->toBool(what + ".optional");
    }
    if (const auto labels = findMember(members, "labels")) {
      for (const Json label : labels->toArray(what + ".labels")) {
        spec.labels.emplace_back(label.toString("each of " + what + ".labels"));
      }
    }
    if (findNamed(specs, spec.name) != nullptr) {
      throw RequestError(key + " names " + base::inQuotes(spec.name) + " twice");
    }
    specs.push_back(std::move(spec));
  }
  return specs;
}

BatchingConfig readBatching(Json object) {
  const Json::Members members = settingsOf(object, "batching", {"max_batch_size", "max_wait_ms"});
  BatchingConfig batching;
  batching.maxSize =
      requireMember(members, "max_batch_size", "batching").toInt("max_batch_size", 1);
  if (const auto wait = findMember(members, "max_wait_ms")) {
    if (!(wait->asDouble() >= 0.0)) wait->refuse("max_wait_ms", "a number from 0 up");
    batching.maxWait = *wait->asDouble() / 1000;
  }
  return batching;
}

class WarmUpReader {
 public:
  WarmUpReader(ModelConfig& config, std::size_t maxBytes) : config_(config), maxBytes_(maxBytes) {}

  void read(Json value) {
    if (const auto wanted = value.asBool()) {
      if (!*wanted) return;
      config_.warmsUpWithExample = true;
      if (!config_.inputs.empty()) config_.warmUps.push_back(zeros());
    } else if (value.isObject()) {
      const Json inputs = requireMember(value.toMembers("warmup"), "inputs", "warmup");
      config_.warmUps.push_back(readInputs(inputs));
    } else if (value.isArray()) {
      for (const Json item : value) read(item);
    } else {
      value.refuse("warmup", "true, a request or an array of requests");
    }
  }

 private:
  std::vector<NamedTensor> zeros() {
    std::vector<NamedTensor> inputs;
    for (const TensorSpec& spec : config_.inputs) {
      NamedTensor input{spec.name, spec.datatype, spec.shape};
      std::replace(input.shape.begin(), input.shape.end(), -1, 1);
      const std::size_t count = countElements(input, "input " + base::inQuotes(input.name));
      reserve(input, count);
      if (input.datatype) {
        input.tensor = Tensor::zeros(input.shape, *input.datatype);
      } else {
        input.strings.resize(count);
      }
      inputs.push_back(std::move(input));
    }
    return inputs;
  }

  /// Limits the tensors of zeros for warming up. Allocating too many would succeed, and writing
  /// them would then get the process killed.
  void reserve(const NamedTensor& input, std::size_t count) {
    bytes_ += sizeof input + input.name.size();
    bytes_ += input.datatype ? count * dtypeSize(*input.datatype)
                             : (count + listsIn(input.shape)) * kBytesPerObject;
    if (bytes_ <= maxBytes_) return;
    throw RequestError("with input " + base::inQuotes(input.name) + " of shape " +
                       shapeText(input.shape) + ", the zeros for \"warmup\" pass the limit of " +
                       std::to_string(maxBytes_) + " bytes (--max-body-mib)");
  }

  ModelConfig& config_;
  const std::size_t maxBytes_;
  std::size_t bytes_ = 0;
};

std::string readPickleName(Json value) {
  const std::string_view name = value.toString("pickle");
  const std::size_t slash = name.rfind('/');
  if (slash != name.npos && slash > 0 && slash + 1 < name.size()) return std::string(name);
  value.refuse("pickle", "PACKAGE/RESOURCE, such as model/model.pkl");
}

std::string readSource(Json value) {
  const std::string_view source = value.toString("source");
  if (!source.starts_with(base::kHubPrefix)) value.refuse("source", "hf:NAME or hf:NAME@REVISION");
  return std::string(source);
}

std::vector<std::string> readImports(Json array) {
  std::vector<std::string> names;
  for (const Json item : array.toArray("imports")) {
    names.emplace_back(item.toString("each of imports"));
  }
  return names;
}

int readPriority(Json value) {
  constexpr int kLimit = 1000;
  const auto priority = value.asInt();
  if (priority && *priority >= -kLimit && *priority <= kLimit) return static_cast<int>(*priority);
  value.refuse("priority", "a whole number from -1000 to 1000");
}

VersionPolicy readVersions(Json value) {
  if (!value.isArray()) {
    if (!(value.asInt() >= 1))
      value.refuse("versions", "a whole number from 1 up, or an array of versions");
    return {static_cast<std::size_t>(*value.asInt()), {}, true};
  }
  std::set<std::uint64_t> pinned;
  for (const Json item : value) {
    std::optional<std::uint64_t> number = item.asUnsigned();
    // The protocol gives versions as strings, so they may be pasted as such.
    if (const auto text = item.asString()) number = versionNumber(*text);
    if (!number) item.refuse("each of versions", "the number of a version's folder");
    pinned.insert(*number);
  }
  if (pinned.empty()) throw RequestError("versions is empty. To serve none, unload the model");
  return {pinned.size(), {pinned.rbegin(), pinned.rend()}, true};
}

}  // namespace

std::optional<std::uint64_t> versionNumber(std::string_view name) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
  if (error != std::errc() || end != name.data() + name.size()) return std::nullopt;
  return number;
}

ModelConfig parseConfig(std::string_view text, std::size_t maxBodyBytes) {
  const JsonDocument document(text, "the configuration");
  const Json::Members members =
      settingsOf(document.root(), "the configuration",
                 {"pickle", "method", "eval", "python", "inputs", "outputs", "batching", "warmup",
                  "request_timeout", "load_timeout", "versions", "priority", "max_concurrency",
                  "isolate", "device", "dtype", "source", "imports", "trust_remote_code"});
  ModelConfig config;
  for (const auto& [key, value] : members) {
    if (key == "pickle") config.pickle = readPickleName(value);
    if (key == "method") config.method = value.toString(key);
    if (key == "eval") config.callsEval = value.toBool(key);
    if (key == "source") config.source = readSource(value);
    if (key == "imports") config.imports = readImports(value);
    if (key == "trust_remote_code") config.trustRemoteCode = value.toBool(key);
    if (key == "python") config.python = value.toString(key);
    if (key == "device") config.placement.readDevice(value);
    if (key == "dtype") config.placement.readType(value);
    if (key == "inputs") config.inputs = readSignature(value, "inputs");
    if (key == "outputs") config.outputs = readSignature(value, "outputs");
    if (key == "batching") config.batching = readBatching(value);
    if (key == "request_timeout") config.requestTimeout = readSeconds(value, key);
    if (key == "load_timeout") config.loadTimeout = readSeconds(value, key);
    if (key == "versions") config.versions = readVersions(value);
    if (key == "isolate") config.isolate = value.toBool(key);
    if (key == "priority") config.queue.priority = readPriority(value);
    if (key == "max_concurrency") config.queue.maxConcurrency = value.toInt(key, 1);
  }
  if (const auto warmUp = findMember(members, "warmup")) {
    config.warmsUpWithExample = false;
    WarmUpReader(config, maxBodyBytes).read(*warmUp);
  }
  return config;
}

}  // namespace pyplex::server
