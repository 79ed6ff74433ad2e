// The device and the type that a model is served with.
#pragma once

#include <pyplex/package.h>

#include <optional>
#include <string>

#include "server/json/reader.h"

namespace pyplex::server {

/// The settings "device" and "dtype". Each is unset if the configuration leaves it out, and holds
/// an empty value for "auto", which means as the model was saved.
struct PlacementConfig {
  /// These two throw a RequestError that names the setting.
  void readDevice(Json value);
  void readType(Json value);

  /// Empty if the model is to stay as it was saved. `defaults` are --device and --dtype.
  std::optional<Placement> resolve(const Placement& defaults) const;

  std::optional<std::string> device;
  std::optional<std::optional<DType>> dtype;
};

}  // namespace pyplex::server
