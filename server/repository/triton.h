// Serving a model from a Triton repository. An interpreter parses its config.pbtxt, in
// _pyplex.triton, and gives back the settings in the form of a pyplex.json.
#pragma once

#include <pyplex/package.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "server/inference/binding.h"
#include "server/pools/interpreter_pools.h"
#include "server/repository/files.h"

namespace pyplex::server {

enum class TritonBackend : std::uint8_t { None, Python, Libtorch };

/// The method of a Python backend's model that takes a list of requests, and answers each.
inline constexpr const char* kTritonRequests = "triton_requests";

/// The version_policy in a model's config.pbtxt, or the default policy if it has none.
VersionPolicy readTritonVersions(const ModelFiles& files, std::size_t maxBodyBytes,
                                 InterpreterPools& pools);

/// What to pass to loadPackage. A model.pt follows a config.pbtxt only if its folder is named.
std::string pathWithTritonConfig(const VersionFiles& files, const ModelConfig& config);

/// If `replica` is a Triton model, fills in what `config` leaves open from its config.pbtxt.
TritonBackend adoptTritonConfig(PackageKind kind, const Obj& replica, ModelConfig& config);

/// A call of kTritonRequests with one row, which is the whole of `call`.
Call asTritonRequest(Call call);
/// The outputs in the result of such a call. Throws PythonError if the response is an error.
Value tritonResponse(const Value& result);

}  // namespace pyplex::server
