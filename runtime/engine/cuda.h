// CUDA's rules, for interpreters that share one driver.
//
// Each interpreter has its own torch and its own CUDA runtime, and so believes that it has the
// process to itself. The driver is shared, though, and three things in it cross interpreters:
//
// - The current device is the current context, which the driver keeps for each thread.
// - After some errors, such as a failed assertion in a kernel, every later call on that GPU fails
//   until the process ends. These are called sticky.
// - Waiting for a whole device spoils a graph that any thread is capturing on it (cuda_captures.h).
//
// pyplex never loads the driver itself, and none of this runs until an interpreter has.
#pragma once

#include <pyplex/loader.h>

#include <array>
#include <atomic>
#include <cstddef>

namespace pyplex::detail {

/// One interpreter's current device. Any thread may call it.
class CudaDevice {
 public:
  /// Gives this thread the interpreter's device. At its end, it keeps what Python changed for the
  /// interpreter, and gives the thread back its own.
  class Scope {
   public:
    explicit Scope(CudaDevice& device) noexcept;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    CudaDevice& device_;
    void* const applied_;
    /// The thread's own stack of contexts, the top first. Only those that were taken off it.
    std::array<void*, 8> own_{};
    std::size_t ownCount_ = 0;
  };

  /// Call it for each process-wide library that the interpreter starts to use.
  /// Throws std::bad_alloc.
  void noteLibrary(const loader::Library& library);
  /// Whether one of those was the driver. A Scope needs that.
  bool usesDriver() const noexcept { return usesDriver_.load(std::memory_order_acquire); }

 private:
  std::atomic<bool> usesDriver_{false};
  /// Null until the interpreter has used a device, which CUDA then takes to be the first.
  std::atomic<void*> context_{nullptr};
};

/// Asks the driver whether a GPU has a sticky error, without waiting for its work. Returns true
/// only to the first caller that finds one, which gpuFailure() then describes. It needs an
/// interpreter to have used the driver.
bool findNewGpuFailure() noexcept;

}  // namespace pyplex::detail
