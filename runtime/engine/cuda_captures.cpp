#include "runtime/engine/cuda_captures.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "loader/wrap_hook.h"
#include "runtime/engine/shared_lock_mark.h"

namespace pyplex::detail {
namespace {

using loader::detail::Wrapped;
using loader::detail::Wrapper;
using Word = std::uintptr_t;

struct CaptureLock {
  /// Guards the rest.
  std::mutex mutex;
  std::condition_variable changed;
  /// The namespace that is capturing.
  std::optional<int> capturer;
  int capturesWaiting = 0;
  int deviceWaits = 0;
};

/// Never destroyed, since libraries free their memory as the process exits.
CaptureLock& captureLock() {
  static auto* const lock = new CaptureLock;
  return *lock;
}

/// The streams on which this thread has begun a capture, and not ended it.
struct OpenCaptures : std::vector<Word> {
  ~OpenCaptures() { abandonCapture(); }
};
thread_local OpenCaptures openCaptures;
/// Whether there are any. Unlike the list, it may be read as the thread ends.
thread_local bool isCapturing = false;
thread_local bool waitsForDevice = false;

int waitForDevice(Word first, Word second, Word third, const Wrapped& wrapped) noexcept {
  if (waitsForDevice || isCapturing) return wrapped.original(first, second, third);
  CaptureLock& shared = captureLock();
  std::unique_lock lock(shared.mutex);
  // Its own interpreter's capture may need this thread, or a lock of torch's that it holds. Other
  // captures go first, or a busy GPU would never let one begin.
  shared.changed.wait(lock, [&] {
    return shared.capturer ? shared.capturer == wrapped.space : shared.capturesWaiting == 0;
  });
  ++shared.deviceWaits;
  lock.unlock();
  const SharedLockMark mark;
  waitsForDevice = true;
  const int error = wrapped.original(first, second, third);
  waitsForDevice = false;
  lock.lock();
  if (--shared.deviceWaits == 0) shared.changed.notify_all();
  return error;
}

/// The body of a conditional node is begun in another way, but ends as a capture does.
void leaveCapture(Word stream) noexcept {
  if (!isCapturing) return;
  const auto found = std::ranges::find(openCaptures, stream);
  if (found != openCaptures.end()) openCaptures.erase(found);
  if (openCaptures.empty()) abandonCapture();
}

int beginCapture(Word stream, Word mode, Word unused, const Wrapped& wrapped) noexcept {
  openCaptures.push_back(stream);
  if (!std::exchange(isCapturing, true)) {
    CaptureLock& shared = captureLock();
    std::unique_lock lock(shared.mutex);
    ++shared.capturesWaiting;
    shared.changed.wait(lock, [&] { return !shared.capturer && shared.deviceWaits == 0; });
    --shared.capturesWaiting;
    shared.capturer = wrapped.space;
    shared.changed.notify_all();
    SharedLockMark::add(+1);
  }
  // In the global mode, which is torch's default, no other thread may so much as allocate memory.
  constexpr unsigned kGlobal = 0;
  constexpr unsigned kThreadLocal = 1;
  const int error = wrapped.original(
      stream, static_cast<unsigned>(mode) == kGlobal ? kThreadLocal : mode, unused);
  if (error != 0) leaveCapture(stream);
  return error;
}

int endCapture(Word stream, Word graph, Word unused, const Wrapped& wrapped) noexcept {
  const int error = wrapped.original(stream, graph, unused);
  leaveCapture(stream);
  return error;
}

// Wheels may add a hash to the name. Freeing memory waits for the device too.
constexpr const char* kCuda = "libcudart[.-]*";
constexpr const char* kHip = "libamdhip64[.-]*";
constexpr Wrapper kCaptureWrappers[] = {
    {kCuda, "cudaStreamBeginCapture", beginCapture},
    {kCuda, "cudaStreamBeginCapture_ptsz", beginCapture},
    {kCuda, "cudaStreamEndCapture", endCapture},
    {kCuda, "cudaStreamEndCapture_ptsz", endCapture},
    {kCuda, "cudaDeviceSynchronize", waitForDevice},
    {kCuda, "cudaFree", waitForDevice},
    {kCuda, "cudaFreeHost", waitForDevice},
    {kHip, "hipStreamBeginCapture", beginCapture},
    {kHip, "hipStreamEndCapture", endCapture},
    {kHip, "hipDeviceSynchronize", waitForDevice},
    {kHip, "hipFree", waitForDevice},
    {kHip, "hipHostFree", waitForDevice},
};

}  // namespace

void guardCaptures(loader::Namespace& space) {
  loader::detail::wrapFunctions(space, kCaptureWrappers);
}

void abandonCapture() noexcept {
  if (!std::exchange(isCapturing, false)) return;
  openCaptures.clear();
  CaptureLock& shared = captureLock();
  const std::lock_guard lock(shared.mutex);
  shared.capturer.reset();
  shared.changed.notify_all();
  SharedLockMark::add(-1);
}

}  // namespace pyplex::detail
