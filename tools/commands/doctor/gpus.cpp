#include <dlfcn.h>

#include <stdexcept>

#include "tools/commands/doctor/checks.h"

namespace pyplex::tools {
namespace {

// From cuda.h, which pyplex does not need in order to build.
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;

/// NVIDIA's driver library. It is never closed, since it cannot be unloaded once it has started.
class Driver {
 public:
  explicit operator bool() const { return library_ != nullptr; }

  template <typename... Arguments>
  int call(const char* name, Arguments... arguments) const {
    void* function = dlsym(library_, name);
    if (function == nullptr) throw std::runtime_error(std::string("libcuda.so.1 has no ") + name);
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  }

  template <typename... Arguments>
  void require(const char* name, Arguments... arguments) const {
    const int status = call(name, arguments...);
    if (status != 0) throw std::runtime_error(name + (" gave " + errorName(status)));
  }

  std::string errorName(int status) const {
    const char* name = nullptr;
    call("cuGetErrorName", status, &name);
    return name != nullptr ? name : "error " + std::to_string(status);
  }

 private:
  void* library_ = dlopen("libcuda.so.1", RTLD_NOW);
};

std::string dotted(int major, int minor) {
  return std::to_string(major) + "." + std::to_string(minor);
}

Value describeDevice(const Driver& driver, int index) {
  int device = 0, major = 0, minor = 0;
  std::size_t memory = 0;
  char name[256] = {};
  driver.require("cuDeviceGet", &device, index);
  driver.require("cuDeviceGetName", name, int{sizeof name - 1}, device);
  driver.require("cuDeviceGetAttribute", &major, kCapabilityMajor, device);
  driver.require("cuDeviceGetAttribute", &minor, kCapabilityMinor, device);
  driver.require("cuDeviceTotalMem_v2", &memory, device);
  return Value::dict({{"name", std::string(name)},
                      {"compute_capability", dotted(major, minor)},
                      {"memory_bytes", memory}});
}

}  // namespace

void checkGpus(Report& report) {
  report.beginStep("asking the NVIDIA driver");
  const Driver driver;
  if (!driver) return;
  const int status = driver.call("cuInit", 0U);
  if (status == kStubLibrary) {
    return report.addWarning(
        "libcuda.so.1 is the CUDA toolkit's stub, so no GPU can be used. Take the toolkit's "
        "stubs folder off LD_LIBRARY_PATH");
  }
  if (status != 0 && status != kNoDevice) {
    return report.addWarning("the NVIDIA driver does not start (" + driver.errorName(status) +
                             "), so no GPU can be used. See what nvidia-smi says. After an update "
                             "of the driver, reboot. In a container, pass the GPU in");
  }
  int version = 0, count = 0;
  driver.require("cuDriverGetVersion", &version);
  if (status == 0) driver.require("cuDeviceGetCount", &count);
  Value::Items devices;
  for (int index = 0; index < count; ++index) devices.push_back(describeDevice(driver, index));
  report.set("gpu", Value::dict({{"cuda", dotted(version / 1000, version % 1000 / 10)},
                                 {"devices", Value::list(std::move(devices))}}));
}

}  // namespace pyplex::tools
