#include "server/service/descriptions.h"

#include <algorithm>

namespace pyplex::server {

const char* platformOf(PackageKind kind) {
  switch (kind) {
    case PackageKind::TorchPackage:
      return "pytorch_package";
    case PackageKind::TorchScript:
      return "pytorch_torchscript";
    case PackageKind::Script:
      return "python";
    case PackageKind::Pretrained:
      return "huggingface";
    case PackageKind::ExportedProgram:
      break;
  }
  return "pytorch_export";
}

const char* stateName(ModelState state) {
  switch (state) {
    case ModelState::Ready:
      return "READY";
    case ModelState::Loading:
      return "LOADING";
    case ModelState::Failed:
    case ModelState::Unloaded:
      break;
  }
  return "UNAVAILABLE";
}

std::string_view datatypeNameOf(const TensorSpec& spec) {
  return spec.isKnown ? datatypeName(spec.datatype) : "UNKNOWN";
}

std::size_t maxBatchSizeOf(const Model& model) {
  const auto hasRows = [](const TensorSpec& spec) {
    return spec.isKnown && !spec.shape.empty() && spec.shape[0] == -1;
  };
  const bool isBatched = model.batching() && std::ranges::all_of(model.inputs(), hasRows) &&
                         std::ranges::all_of(model.outputs(), hasRows);
  return isBatched ? std::min<std::size_t>(model.batching()->maxSize, INT32_MAX) : 0;
}

Shape dimsOf(const TensorSpec& spec, std::size_t maxBatchSize) {
  return {spec.shape.begin() + (maxBatchSize > 0 ? 1 : 0), spec.shape.end()};
}

std::string configTypeOf(const TensorSpec& spec) {
  if (!spec.isKnown) return "TYPE_INVALID";
  return std::string("TYPE_").append(spec.datatype ? datatypeName(spec.datatype) : "STRING");
}

std::array<NamedTotal, 8> totalsOf(const Statistics& statistics) {
  const auto named = [](std::string_view name, const Statistics::Total& total) {
    return NamedTotal{name, total.count, total.nanoseconds};
  };
  return {named("success", statistics.successes),
          named("fail", statistics.failures),
          named("queue", statistics.queued),
          named("compute_input", statistics.parsing),
          named("compute_infer", statistics.running),
          named("compute_output", statistics.writing),
          NamedTotal{"cache_hit"},
          NamedTotal{"cache_miss"}};
}

Versions versionsNamed(const ModelManager& models, std::string_view name,
                       std::string_view version) {
  if (name.empty()) {
    Versions all;
    for (const auto& [each, isReady] : models.readiness()) {
      const Versions own = models.versionsOf(each);
      all.insert(all.end(), own.rbegin(), own.rend());
    }
    return all;
  }
  std::shared_ptr<Model> found = models.find(name, version);
  if (!version.empty()) return {std::move(found)};
  const Versions own = models.versionsOf(name);
  return {own.rbegin(), own.rend()};
}

}  // namespace pyplex::server
