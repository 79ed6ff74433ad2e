// A model's configuration: the optional JSON file beside it.
#pragma once

#include <pyplex/replicated_obj.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/inference/named_tensor.h"
#include "server/repository/placement.h"

namespace pyplex::server {

struct BatchingConfig {
  /// In rows: the first dimensions of the requests, added up.
  std::size_t maxSize = 0;
  double maxWait = 0.002;
};

/// Which versions to serve.
struct VersionPolicy {
  /// How many of the highest.
  std::size_t count = 1;
  /// If there are any, exactly these instead. The highest first.
  std::vector<std::uint64_t> pinned{};
  /// Whether a configuration has chosen it.
  bool isGiven = false;
};

/// Times are in seconds.
struct ModelConfig {
  /// Which pickle of a torch.package to load, as "package/resource".
  std::string pickle;
  std::string method;
  /// "hf:NAME[@REVISION]", for a version whose folder holds only its configuration.
  std::string source;
  std::vector<std::string> imports;
  bool trustRemoteCode = false;
  bool callsEval = false;
  std::string python;
  PlacementConfig placement;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::optional<BatchingConfig> batching;
  /// The inputs of each warm-up call.
  std::vector<std::vector<NamedTensor>> warmUps;
  /// Whether "warmup" is or holds `true`. Empty if there is no such key.
  std::optional<bool> warmsUpWithExample;
  std::optional<double> requestTimeout;
  std::optional<double> loadTimeout;
  VersionPolicy versions;
  QueueOptions queue;
  /// Whether it gets interpreters of its own. Unset means if loading it shows that it needs them.
  std::optional<bool> isolate;
};

/// Empty unless the name is all digits.
std::optional<std::uint64_t> versionNumber(std::string_view name);

/// Throws a RequestError that names the setting. Zeros for warming up may take `maxBodyBytes` in
/// all.
ModelConfig parseConfig(std::string_view text, std::size_t maxBodyBytes);

}  // namespace pyplex::server
