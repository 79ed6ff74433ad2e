#include "server/repository/triton.h"

#include <pyplex/errors.h>

#include <filesystem>
#include <utility>

#include "base/model_paths.h"
#include "server/errors.h"

namespace pyplex::server {
namespace {

namespace fs = std::filesystem;

/// Whether a pyplex.json says how to call a saved model. A config.pbtxt is then left unread.
bool replacesTritonConfig(const VersionFiles& files, const ModelConfig& config) {
  return fs::path(files.model).extension() != ".py" &&
         !(config.inputs.empty() && config.outputs.empty() && config.method.empty() &&
           config.pickle.empty());
}

/// Whether torch saved it, as opposed to a script or a folder for another of Triton's backends.
bool isSavedModel(const fs::path& model, const InterpreterManager& manager) try {
  if (!fs::is_directory(model)) return model.extension() != ".py";
  return manager.loadPackage(model).kind() != PackageKind::Script;
} catch (const PackageError&) {
  return false;
}

ModelConfig parseTranslated(const Obj& text) try {
  return parseConfig(text.toValue().toString(), 0);
} catch (const RequestError& error) {
  throw Error(std::string("in its config.pbtxt, ") + error.what());
}

}  // namespace

VersionPolicy readTritonVersions(const ModelFiles& files, std::size_t maxBodyBytes,
                                 InterpreterPools& pools) {
  if (files.tritonConfig.empty()) return {};
  const VersionFiles& highest = files.versions.front();
  ModelConfig config;
  try {
    config = readConfig(highest, maxBodyBytes);
  } catch (const Error&) {
    config = {};  // Loading that version reports the fault.
  }
  if (replacesTritonConfig(highest, config)) return {};
  const Args args{Value::bytes(readText(files.tritonConfig)), Value::bytes(files.tritonConfig)};
  const PoolUse pool = pools.getShared(config.python);
  try {
    const InterpreterSession session = pool->manager().acquire();
    const Obj translate = session.global("_pyplex.triton.config", "served_versions");
    return parseTranslated(translate(args)).versions;
  } catch (const Error&) {
    if (!isSavedModel(highest.model, pool->manager())) throw;
    // Of the saved models, only TorchScript needs the config.pbtxt, and loading that reports the
    // fault.
    return {};
  }
}

std::string pathWithTritonConfig(const VersionFiles& files, const ModelConfig& config) {
  const fs::path folder = fs::path(files.model).parent_path();
  const bool isTritons = base::tritonModelIn(folder) == files.model;
  return isTritons && !replacesTritonConfig(files, config) ? folder.native() : files.model;
}

TritonBackend adoptTritonConfig(PackageKind kind, const Obj& replica, ModelConfig& config) {
  if (kind != PackageKind::Script && kind != PackageKind::TorchScript) return TritonBackend::None;
  if (!config.method.empty() || !replica.hasattr("triton_settings")) return TritonBackend::None;
  ModelConfig triton = parseTranslated(replica.attr("triton_settings")());
  if (config.inputs.empty()) config.inputs = std::move(triton.inputs);
  if (!config.batching) config.batching = triton.batching;
  return kind == PackageKind::Script ? TritonBackend::Python : TritonBackend::Libtorch;
}

Call asTritonRequest(Call call) {
  const Value request = Value::tuple(
      {Value::tuple(std::move(call.args)), Value::dict({call.kwargs.begin(), call.kwargs.end()})});
  return {{Value::list({request})}, {}};
}

Value tritonResponse(const Value& result) {
  Value response = result[0];
  if (response.isDict()) return response;
  throw PythonError(response[0].toString(), response[1].toString(), {});
}

}  // namespace pyplex::server
