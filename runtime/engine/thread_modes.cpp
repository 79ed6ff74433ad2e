#include "runtime/engine/thread_modes.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "runtime/engine/cuda_captures.h"

namespace pyplex::detail {
namespace {

femode_t currentMode() noexcept {
  femode_t mode{};
  fegetmode(&mode);
  return mode;
}

bool differ(const femode_t& a, const femode_t& b) noexcept {
  return std::memcmp(&a, &b, sizeof a) != 0;
}

/// What a new process has, whatever mode the thread that creates the manager is in.
femode_t defaultMode() noexcept {
  const femode_t own = currentMode();
  fesetmode(FE_DFL_MODE);
  const femode_t mode = currentMode();
  fesetmode(&own);
  return mode;
}

/// Whether the host had loaded or configured LLVM's OpenMP before its first interpreter started.
bool hostOwnsLlvmOpenMp() noexcept {
  static const bool owns = [] {
    const std::array variables{"KMP_AFFINITY", "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"};
    const std::array sonames{"libomp.so", "libomp.so.5", "libiomp5.so"};
    const auto isLoaded = [](const char* soname) {
      void* handle = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
      return handle != nullptr && dlclose(handle) == 0;
    };
    return std::any_of(variables.begin(), variables.end(), std::getenv) ||
           std::any_of(sonames.begin(), sonames.end(), isLoaded);
  }();
  return owns;
}

/// By default, LLVM's OpenMP gives every thread that touches it the CPUs of the first thread that
/// did. That would undo the host's pinning, and ours. It can be changed only before its first use.
void leaveAffinityAlone(const loader::Library& library) {
  auto* configure = reinterpret_cast<void (*)(const char*)>(library.findSymbol("kmp_set_defaults"));
  if (configure == nullptr || hostOwnsLlvmOpenMp()) return;
  static std::once_flag once;
  std::call_once(once, configure, "KMP_AFFINITY=disabled");
}

}  // namespace

thread_local ThreadModes::Scope* ThreadModes::Scope::innermost = nullptr;

ThreadModes::ThreadModes(int computeThreads) noexcept
    : computeThreads_(computeThreads), floatMode_(AlignedMode{defaultMode()}) {
  hostOwnsLlvmOpenMp();
}

void ThreadModes::noteLibrary(const loader::Library& library) noexcept try {
  noteOpenMp(library);
  cuda_.noteLibrary(library);
  // The operation that is importing the library needs the right modes too.
  Scope* scope = Scope::innermost;
  if (scope != nullptr && &scope->modes_ == this) scope->applyLibraryModes();
} catch (const std::bad_alloc&) {
  // The loader lets nothing be thrown. The library then keeps the modes that each thread has.
}

void ThreadModes::noteOpenMp(const loader::Library& library) {
  const OpenMp found{reinterpret_cast<int (*)()>(library.findSymbol("omp_get_max_threads")),
                     reinterpret_cast<void (*)(int)>(library.findSymbol("omp_set_num_threads"))};
  if (found.getThreads == nullptr || found.setThreads == nullptr) return;
  leaveAffinityAlone(library);
  const std::lock_guard lock(mutex_);
  const std::size_t count = runtimeCount_.load(std::memory_order_relaxed);
  for (std::size_t i = 0; i < count; ++i) {
    if (runtimes_[i].setThreads == found.setThreads) return;
  }
  if (count == kMaxRuntimes) return;
  runtimes_[count] = found;
  runtimeCount_.store(count + 1, std::memory_order_release);
}

ThreadModes::Scope::Scope(ThreadModes& modes) noexcept
    : modes_(modes),
      outer_(innermost),
      ownMode_(currentMode()),
      appliedMode_(modes.floatMode_.load(std::memory_order_relaxed).mode),
      appliedCount_(modes.computeThreads()) {
  innermost = this;
  if (differ(ownMode_, appliedMode_)) fesetmode(&appliedMode_);
  applyLibraryModes();
}

void ThreadModes::Scope::applyLibraryModes() noexcept {
  if (!cuda_ && modes_.usesCuda()) cuda_.emplace(modes_.cuda_);
  const std::size_t count = modes_.runtimeCount_.load(std::memory_order_acquire);
  for (; runtimes_ < count; ++runtimes_) {
    const OpenMp& runtime = modes_.runtimes_[runtimes_];
    ownCounts_[runtimes_] = runtime.getThreads();
    if (ownCounts_[runtimes_] != appliedCount_) runtime.setThreads(appliedCount_);
  }
}

ThreadModes::Scope::~Scope() {
  for (std::size_t i = 0; i < runtimes_; ++i) {
    const OpenMp& runtime = modes_.runtimes_[i];
    const int count = runtime.getThreads();
    if (count != appliedCount_) modes_.computeThreads_.store(count, std::memory_order_relaxed);
    if (count != ownCounts_[i]) runtime.setThreads(ownCounts_[i]);
  }
  const femode_t mode = currentMode();
  if (differ(mode, appliedMode_)) modes_.floatMode_.store({mode}, std::memory_order_relaxed);
  if (differ(mode, ownMode_)) fesetmode(&ownMode_);
  // A capture that was never ended must not hold up the other interpreters.
  if (outer_ == nullptr) abandonCapture();
  innermost = outer_;
}

}  // namespace pyplex::detail
