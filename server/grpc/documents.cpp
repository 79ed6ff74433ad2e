#include "server/grpc/documents.h"

#include <algorithm>

#include "base/text.h"
#include "server/grpc/wire.h"
#include "server/seconds.h"
#include "server/service/descriptions.h"

namespace pyplex::server {
namespace {

/// The number of a type in the configuration's enum DataType.
int typeNumberOf(const TensorSpec& spec) {
  constexpr std::string_view kNames[] = {"UNKNOWN", "BOOL", "UINT8", "UINT16", "UINT32",
                                         "UINT64",  "INT8", "INT16", "INT32",  "INT64",
                                         "FP16",    "FP32", "FP64",  "BYTES",  "BF16"};
  return static_cast<int>(std::ranges::find(kNames, datatypeNameOf(spec)) - std::begin(kNames));
}

void addShape(WireWriter& writer, std::uint32_t number, const Shape& shape) {
  writer.add_packed_int64(number, shape.begin(), shape.end());
}

/// A TensorMetadata for each.
void addSpecs(WireWriter& response, std::uint32_t number, const std::vector<TensorSpec>& specs) {
  enum : std::uint8_t { kName = 1, kType, kSizes };
  for (const TensorSpec& spec : specs) {
    WireWriter tensor(response, number);
    addString(tensor, kName, spec.name);
    addString(tensor, kType, datatypeNameOf(spec));
    addShape(tensor, kSizes, spec.shape);
  }
}

/// The ModelInput and ModelOutput messages of a ModelConfig.
void addConfigTensors(WireWriter& config, const Model& model, std::size_t maxBatchSize) {
  enum : std::uint8_t { kInput = 5, kOutput };
  enum : std::uint8_t { kName = 1, kType, kOutputDims, kInputDims, kOptional = 8 };
  for (const bool isInput : {true, false}) {
    for (const TensorSpec& spec : isInput ? model.inputs() : model.outputs()) {
      WireWriter tensor(config, isInput ? kInput : kOutput);
      addString(tensor, kName, spec.name);
      tensor.add_enum(kType, typeNumberOf(spec));
      addShape(tensor, isInput ? kInputDims : kOutputDims, dimsOf(spec, maxBatchSize));
      if (isInput) tensor.add_bool(kOptional, spec.isOptional);
    }
  }
}

/// An InferStatistics, which has a StatisticDuration in each field.
void addTotals(WireWriter totals, const Statistics& statistics) {
  enum : std::uint8_t { kCount = 1, kNanoseconds };
  std::uint32_t number = 1;
  for (const NamedTotal& total : totalsOf(statistics)) {
    WireWriter duration(totals, number++);
    duration.add_uint64(kCount, total.count);
    duration.add_uint64(kNanoseconds, total.nanoseconds);
  }
}

}  // namespace

std::string serverMetadataMessage() {
  enum : std::uint8_t { kName = 1, kVersion, kExtension };
  std::string message;
  WireWriter response(message);
  addString(response, kName, "pyplex");
  addString(response, kVersion, version());
  for (const std::string_view extension : kExtensions) addString(response, kExtension, extension);
  return message;
}

std::string modelMetadataMessage(const Model& model, const Versions& versions) {
  enum : std::uint8_t { kName = 1, kVersion, kPlatform, kInput, kOutput };
  std::string message;
  WireWriter response(message);
  addString(response, kName, model.name());
  for (auto at = versions.rbegin(); at != versions.rend(); ++at) {
    addString(response, kVersion, (*at)->files().version);
  }
  addString(response, kPlatform, platformOf(model.kind()));
  addSpecs(response, kInput, model.inputs());
  addSpecs(response, kOutput, model.outputs());
  return message;
}

std::string modelConfigMessage(const Model& model) {
  // The response's one field, and that of each of the last two messages below.
  constexpr std::uint32_t kConfig = 1, kMaxQueueDelay = 2, kDecoupled = 1;
  enum : std::uint8_t {
    kName = 1,
    kPlatform,
    kMaxBatchSize = 4,
    kDynamicBatching = 11,
    kBackend = 17,
    kTransactionPolicy = 19,
  };
  const std::size_t maxBatchSize = maxBatchSizeOf(model);
  std::string message;
  WireWriter response(message);
  WireWriter config(response, kConfig);
  addString(config, kName, model.name());
  addString(config, kPlatform, platformOf(model.kind()));
  addString(config, kBackend, "pyplex");
  config.add_uint64(kMaxBatchSize, maxBatchSize);
  addConfigTensors(config, model, maxBatchSize);
  if (maxBatchSize > 0) {
    WireWriter(config, kDynamicBatching)
        .add_uint64(kMaxQueueDelay, toMicroseconds(model.batching()->maxWait));
  }
  // perf_analyzer fails on a policy that says false, since Protocol Buffers leaves that out.
  if (model.yields()) WireWriter(config, kTransactionPolicy).add_bool(kDecoupled, true);
  config.commit();
  return message;
}

std::string statisticsMessage(const Versions& versions) {
  constexpr std::uint32_t kModelStats = 1;
  enum : std::uint8_t { kName = 1, kVersion, kLastInference, kInferences, kExecutions, kTotals };
  std::string message;
  WireWriter response(message);
  for (const auto& model : versions) {
    const Statistics& statistics = model->statistics();
    WireWriter entry(response, kModelStats);
    addString(entry, kName, model->name());
    addString(entry, kVersion, model->files().version);
    entry.add_uint64(kLastInference, statistics.lastInference);
    entry.add_uint64(kInferences, statistics.inferences);
    entry.add_uint64(kExecutions, statistics.executions);
    addTotals(WireWriter(entry, kTotals), statistics);
  }
  return message;
}

std::string indexMessage(const std::vector<ModelManager::IndexEntry>& entries, bool onlyReady) {
  constexpr std::uint32_t kModels = 1;
  enum : std::uint8_t { kName = 1, kVersion, kState, kReason };
  std::string message;
  WireWriter response(message);
  for (const ModelManager::IndexEntry& entry : entries) {
    if (onlyReady && entry.state != ModelState::Ready) continue;
    WireWriter line(response, kModels);
    addString(line, kName, entry.name);
    addString(line, kVersion, entry.version);
    addString(line, kState, stateName(entry.state));
    addString(line, kReason, base::asUtf8(entry.reason));
  }
  return message;
}

}  // namespace pyplex::server
