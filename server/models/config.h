// The optional file beside a model.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/protocol/named_tensor.h"

namespace pyplex::server {

/// An input or an output in a model's signature. A size of -1 matches any.
struct TensorSpec {
  std::string name;
  Datatype datatype{};
  Shape shape{};
  bool isOptional = false;

  /// Empty if the tensor fits, else how it differs: "is INT64 [3], but ...".
  std::string mismatch(const NamedTensor& tensor) const;
};

struct BatchingConfig {
  /// In rows: the first dimensions of the requests, added up.
  std::size_t maxSize = 0;
  double maxWait = 0.002;
};

/// Times are in seconds.
struct ModelConfig {
  /// "package/resource"
  std::string pickle;
  std::string method;
  bool callsEval = false;
  std::string python;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::optional<BatchingConfig> batching;
  /// The inputs of each warm-up call.
  std::vector<std::vector<NamedTensor>> warmUps;
  std::optional<double> requestTimeout;
  std::optional<double> loadTimeout;
  /// How many of the highest versions to serve.
  std::size_t versions = 1;
};

/// Throws a Refusal that names the setting. Zeros for warming up may take `maxBodyBytes` in all.
ModelConfig parseConfig(std::string_view text, std::size_t maxBodyBytes);

}  // namespace pyplex::server
