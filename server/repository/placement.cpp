#include "server/repository/placement.h"

namespace pyplex::server {

void PlacementConfig::readDevice(Json value) {
  const std::string_view name = value.toString("device");
  if (name.empty()) value.refuse("device", "a name such as cuda:0, or auto");
  device = name == "auto" ? "" : name;
}

void PlacementConfig::readType(Json value) {
  const std::string_view name = value.toString("dtype");
  if (name == "auto") dtype.emplace();
  for (const DType each : {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
    if (dtypeName(each) == name) dtype.emplace(each);
  }
  if (!dtype) value.refuse("dtype", "float16, bfloat16, float32, float64 or auto");
}

std::optional<Placement> PlacementConfig::resolve(const Placement& defaults) const {
  const std::string name = device.value_or(defaults.device);
  const std::optional<DType> type = dtype.value_or(defaults.dtype);
  if (name.empty() && !type) return std::nullopt;
  return Placement{
      .device = name.empty() ? "cpu" : name, .dtype = type, .moveInputsAndOutputs = true};
}

}  // namespace pyplex::server
