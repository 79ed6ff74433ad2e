// Gives each model its own copy of torch's process-wide settings. Needs the GIL.
#pragma once

#include <cstdint>

namespace pyplex::bridge {

/// Surrounds a call. See PyplexCall::model, and the module _pyplex.model_settings.
class ModelSettings {
 public:
  explicit ModelSettings(std::uint64_t model);
  ModelSettings(const ModelSettings&) = delete;
  ModelSettings& operator=(const ModelSettings&) = delete;
  ~ModelSettings();

 private:
  /// The model whose call this one is nested in, or 0.
  std::uint64_t outer_;
};

}  // namespace pyplex::bridge
