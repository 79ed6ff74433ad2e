// What the server says of itself and its models, in terms that HTTP and gRPC share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "server/repository/model_manager.h"

namespace pyplex::server {

/// As Triton names them.
inline constexpr std::string_view kExtensions[] = {
    "binary_tensor_data", "model_repository", "model_configuration", "statistics",
    "classification",     "generate",         "parameters",          "schedule_policy"};

const char* platformOf(PackageKind kind);
const char* stateName(ModelState state);
/// "FP32", or "UNKNOWN".
std::string_view datatypeNameOf(const TensorSpec& spec);

/// In Triton's configuration, a batch size above 0 says that every input and output has a further
/// first dimension. So it is 0 for a model that has some without, even if that is batched.
std::size_t maxBatchSizeOf(const Model& model);
/// The shape, without the dimension that `maxBatchSize` stands for.
Shape dimsOf(const TensorSpec& spec, std::size_t maxBatchSize);
/// "TYPE_FP32" and so on.
std::string configTypeOf(const TensorSpec& spec);

struct NamedTotal {
  std::string_view name;
  std::uint64_t count = 0;
  std::uint64_t nanoseconds = 0;
};
/// The members of Triton's inference_stats, in the order of their field numbers.
std::array<NamedTotal, 8> totalsOf(const Statistics& statistics);

/// The versions that a request for statistics names. An empty name or version means all of them.
/// Throws RequestError.
Versions versionsNamed(const ModelManager& models, std::string_view name, std::string_view version);

}  // namespace pyplex::server
