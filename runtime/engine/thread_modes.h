// Modes that belong to an interpreter, but that the system keeps for each thread: the
// floating-point mode, the OpenMP thread count, and CUDA's current device. Left alone, they would
// leak from one interpreter to the next, and into the host, through the threads that they share.
#pragma once

#include <pyplex/loader.h>

#include <array>
#include <atomic>
#include <cfenv>
#include <cstddef>
#include <mutex>
#include <optional>

#include "runtime/engine/cuda.h"

namespace pyplex::detail {

/// One interpreter's modes. Any thread may call it.
class ThreadModes {
 public:
  /// An environment may hold LLVM's runtime, GNU's, and a renamed copy for each of some wheels.
  static constexpr std::size_t kMaxRuntimes = 8;

  /// Gives this thread the interpreter's modes. At its end, it keeps what Python changed for
  /// the interpreter, and gives the thread back its own.
  class Scope {
   public:
    explicit Scope(ThreadModes& modes) noexcept;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    friend class ThreadModes;
    /// Sets the modes of the libraries that have been noted since it last ran.
    void applyLibraryModes() noexcept;

    static thread_local Scope* innermost;
    ThreadModes& modes_;
    Scope* outer_;
    femode_t ownMode_{};
    femode_t appliedMode_{};
    int appliedCount_;
    std::size_t runtimes_ = 0;
    std::array<int, kMaxRuntimes> ownCounts_{};
    std::optional<CudaDevice::Scope> cuda_;
  };

  explicit ThreadModes(int computeThreads) noexcept;

  /// Call it for each process-wide library that the interpreter starts to use.
  void noteLibrary(const loader::Library& library) noexcept;

  int computeThreads() const noexcept { return computeThreads_.load(std::memory_order_relaxed); }
  bool usesCuda() const noexcept { return cuda_.usesDriver(); }

 private:
  /// Clang needs libatomic for a type that is less aligned than it is long.
  struct alignas(8) AlignedMode {
    femode_t mode;
  };
  struct OpenMp {
    int (*getThreads)();
    void (*setThreads)(int);
  };

  void noteOpenMp(const loader::Library& library);

  CudaDevice cuda_;
  std::atomic<int> computeThreads_;
  std::atomic<AlignedMode> floatMode_;
  /// Guards appending to runtimes_. An entry below runtimeCount_ never changes.
  std::mutex mutex_;
  std::array<OpenMp, kMaxRuntimes> runtimes_{};
  std::atomic<std::size_t> runtimeCount_{0};
};

}  // namespace pyplex::detail
