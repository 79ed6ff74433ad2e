#include "runtime/engine/cuda.h"

#include <pyplex/diagnostics.h>

#include <algorithm>
#include <optional>
#include <string>
#include <type_traits>

namespace pyplex::detail {
namespace {

/// The driver's functions, as cuda.h declares them. pyplex does not need that header to build.
/// Each returns 0, or an error such as that CUDA has not been initialised.
struct Driver {
  int (*getCurrent)(void** context);
  int (*setCurrent)(void* context);
  int (*push)(void* context);
  int (*pop)(void** context);
  int (*countDevices)(int* count);
  int (*getDevice)(int* device, int index);
  int (*getPrimaryState)(int device, unsigned* flags, int* isActive);
  int (*retainPrimary)(void** context, int device);
  int (*releasePrimary)(int device);
  int (*queryStream)(void* stream);
  int (*getErrorName)(int error, const char** name);
};

/// Those that cuda.h calls uncorrectable, or after which it says to restart the process.
constexpr std::array kStickyErrors{214, 220, 226, 700, 702, 710, 714, 715,
                                   716, 717, 718, 719, 721, 810, 911};

struct alignas(8) Failure {
  int error = 0;
  int device = 0;
};

// The driver is never unloaded, so these last as long as the process.
std::atomic<const Driver*> theDriver{nullptr};
std::atomic<Failure> theFailure{};

std::optional<Driver> findDriverIn(const loader::Library& library) {
  const auto find = [&](auto& function, const char* name) {
    using Function = std::remove_reference_t<decltype(function)>;
    function = reinterpret_cast<Function>(library.findSymbol(name));
    return function != nullptr;
  };
  Driver driver{};
  const bool isWhole =
      find(driver.getCurrent, "cuCtxGetCurrent") && find(driver.setCurrent, "cuCtxSetCurrent") &&
      find(driver.push, "cuCtxPushCurrent_v2") && find(driver.pop, "cuCtxPopCurrent_v2") &&
      find(driver.countDevices, "cuDeviceGetCount") && find(driver.getDevice, "cuDeviceGet") &&
      find(driver.getPrimaryState, "cuDevicePrimaryCtxGetState") &&
      find(driver.retainPrimary, "cuDevicePrimaryCtxRetain") &&
      find(driver.releasePrimary, "cuDevicePrimaryCtxRelease_v2") &&
      find(driver.queryStream, "cuStreamQuery") && find(driver.getErrorName, "cuGetErrorName");
  return isWhole ? std::optional(driver) : std::nullopt;
}

void* currentContext(const Driver& driver) noexcept {
  void* context = nullptr;
  return driver.getCurrent(&context) == 0 ? context : nullptr;
}

/// The first error in asking after the device's default stream.
int statusOf(const Driver& driver, int index) noexcept {
  int device = 0, isActive = 0;
  unsigned flags = 0;
  if (const int error = driver.getDevice(&device, index)) return error;
  if (const int error = driver.getPrimaryState(device, &flags, &isActive)) return error;
  // Retaining the context of an unused GPU would create it, and take some of its memory.
  if (isActive == 0) return 0;
  void* context = nullptr;
  if (const int error = driver.retainPrimary(&context, device)) return error;
  int status = driver.push(context);
  if (status == 0) {
    status = driver.queryStream(nullptr);
    driver.pop(&context);
  }
  driver.releasePrimary(device);
  return status;
}

}  // namespace

void CudaDevice::noteLibrary(const loader::Library& library) {
  if (!findDriverIn(library)) return;
  static const Driver first = findDriverIn(library).value_or(Driver());
  theDriver.store(&first);
  usesDriver_.store(true, std::memory_order_release);
}

CudaDevice::Scope::Scope(CudaDevice& device) noexcept
    : device_(device), applied_(device.context_.load(std::memory_order_relaxed)) {
  const Driver& driver = *theDriver.load();
  // To have no context, a thread must have none left on its stack.
  while (ownCount_ < own_.size() && currentContext(driver) != nullptr &&
         driver.pop(&own_[ownCount_]) == 0) {
    ++ownCount_;
  }
  if (applied_ != nullptr) driver.setCurrent(applied_);
}

CudaDevice::Scope::~Scope() {
  const Driver& driver = *theDriver.load();
  void* const context = currentContext(driver);
  if (context != applied_) device_.context_.store(context, std::memory_order_relaxed);
  if (context != nullptr) driver.setCurrent(nullptr);
  while (ownCount_ > 0) driver.push(own_[--ownCount_]);
}

bool findNewGpuFailure() noexcept {
  const Driver& driver = *theDriver.load();
  int count = 0;
  if (theFailure.load().error != 0 || driver.countDevices(&count) != 0) return false;
  for (int index = 0; index < count; ++index) {
    const int status = statusOf(driver, index);
    if (std::find(kStickyErrors.begin(), kStickyErrors.end(), status) == kStickyErrors.end()) {
      continue;
    }
    Failure none;
    return theFailure.compare_exchange_strong(none, {status, index});
  }
  return false;
}

}  // namespace pyplex::detail

std::string pyplex::gpuFailure() {
  const auto [error, device] = detail::theFailure.load();
  if (error == 0) return {};
  const char* name = nullptr;
  detail::theDriver.load()->getErrorName(error, &name);
  return "GPU " + std::to_string(device) + " has failed with " +
         (name != nullptr ? name : "error " + std::to_string(error)) +
         ", and cannot be used until the process is restarted";
}
