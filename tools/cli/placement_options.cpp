#include "tools/cli/placement_options.h"

#include "tools/cli/command.h"

namespace pyplex::tools {

void addPlacement(CLI::App& app, Placement& placement) {
  const auto readDevice = [&placement](const std::string& name) {
    if (name.empty()) throw UsageError("--device needs a name, such as cuda:0");
    placement.device = name == "auto" ? "" : name;
  };
  const auto readType = [&placement](const std::string& name) {
    for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
      if (dtypeName(dtype) == name) placement.dtype = dtype;
    }
    if (placement.dtype || name == "auto") return;
    throw UsageError("--dtype needs float16, bfloat16, float32, float64 or auto, not '" + name +
                     "'");
  };
  app.add_option_function<std::string>(
         "--device", readDevice, "Run on this device, such as cuda:0, with one copy of the weights")
      ->type_name("DEVICE");
  app.add_option_function<std::string>("--dtype", readType,
                                       "Compute in float16, bfloat16, float32 or float64")
      ->type_name("TYPE");
}

Package placed(const Package& package, Placement placement) {
  if (placement.device.empty() && !placement.dtype) return package;
  if (placement.device.empty()) placement.device = "cpu";
  placement.moveInputsAndOutputs = true;
  return package.withPlacement(std::move(placement));
}

}  // namespace pyplex::tools
