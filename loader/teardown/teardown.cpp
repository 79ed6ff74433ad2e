// Giving a namespace's memory back.
//
// No destructor of the namespace runs for this: those are written for a process that is ending, and
// whatever they would free goes with the heap. What matters is that nothing can run the code or
// reach the memory afterwards. Where that is not certain, everything stays as it is.
#include <unistd.h>

#include <algorithm>

#include "loader/namespace_state.h"
#include "loader/teardown/mappings.h"
#include "loader/tls/keys.h"

namespace pyplex::loader::detail {
namespace {

using ForkHandlers = std::vector<ExitHandlers::AtFork>;

bool lockWithin(RecursiveLock& lock, int milliseconds) {
  for (int waited = 0; !lock.try_lock(); ++waited) {
    if (waited == milliseconds) return false;
    usleep(1000);
  }
  return true;
}

// The fork handlers of the libraries that the running threads began in, if every one has some.
// A library that came in by dlopen, as an extension module does, may call back into its opener,
// which has finished.
ForkHandlers handlersOfThreadPools(NamespaceState& space) {
  // Two threads that end together may both be here. One that hangs in a load must not hold us.
  if (!lockWithin(space.loadLock, 10)) return {};
  const std::lock_guard lock(space.loadLock, std::adopt_lock);
  const ForkHandlers others = space.exitHandlers.forkHandlers();
  ForkHandlers found;
  ObjectList seen;
  for (const void* routine : space.teardown.threadRoutines()) {
    LoadedObject* library = space.index.findByAddress(routine);
    if (!library || library->neededBy.empty()) return {};
    if (std::find(seen.begin(), seen.end(), library) != seen.end()) continue;
    seen.push_back(library);
    const std::size_t before = found.size();
    std::copy_if(others.begin(), others.end(), std::back_inserter(found),
                 [&](const auto& each) { return library->image.extent.contains(each.prepare); });
    if (found.size() == before) return {};
  }
  return found;
}

}  // namespace

// A thread pool such as OpenBLAS's ends its threads before a fork, and starts them again when it
// next needs them. Unlike its destructor, that is safe to run in a process that goes on.
bool NamespaceState::tryToStopThreadPools(const void* ownRoutine) noexcept try {
  const ForkHandlers handlers = handlersOfThreadPools(*this);
  const LoadedObject* own = index.findByAddress(ownRoutine);
  const auto wouldWaitForUs = [&](const ExitHandlers::AtFork& each) {
    return own && own->image.extent.contains(each.prepare);
  };
  if (handlers.empty() || std::any_of(handlers.begin(), handlers.end(), wouldWaitForUs)) {
    return false;
  }
  if (poolsStopped_.exchange(true)) return true;
  for (auto each = handlers.rbegin(); each != handlers.rend(); ++each) each->prepare();
  for (const ExitHandlers::AtFork& each : handlers) {
    if (each.parent) each.parent();
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void NamespaceState::release(std::function<void()> afterwards) noexcept {
  if (releasing_.exchange(true)) return;
  afterRelease_ = std::move(afterwards);
  if (!heap) teardown.pin("it has no private heap");
  if (options.installSignalHandlers) teardown.pin("its signal handlers are installed");
  signals.timers.stop();
  // A thread that has just been joined by its language's own means may need a moment to end.
  for (int turn = 0; turn < 50 && !teardown.pinReason() && teardown.hasThreads(); ++turn) {
    if (!tryToStopThreadPools(nullptr)) usleep(1000);
  }
  if (teardown.removeHost()) return unmapEverything();
  traceRelease("keeping its memory until its threads have ended");
}

void NamespaceState::prepareThreadEnd(StartedThread& thread) noexcept {
  if (!teardown.markEnding(thread) || teardown.pinReason()) return;
  tryToStopThreadPools(reinterpret_cast<const void*>(thread.routine));
}

void NamespaceState::endThread(const StartedThread& thread) noexcept {
  if (teardown.removeThread(thread)) unmapEverything();
}

// Takes the load lock, unless it finds one.
const char* NamespaceState::findReasonToStay() noexcept {
  if (const char* reason = teardown.pinReason()) return reason;
  if (!exitGate.close()) return "a thread-local destructor is still running";
  if (!lockWithin(loadLock, 1000)) return "a thread ended in the middle of a load";
  const char* reason = teardown.pinReason();
  for (const auto& object : objects) {
    if (object->host && object.get() != program_ && object->host->mayKeepPointers()) {
      reason = object->path.c_str();
    }
  }
  if (reason) loadLock.unlock();
  return reason;
}

void NamespaceState::unmapEverything() noexcept {
  signals.timers.stop();
  if (const char* reason = findReasonToStay()) {
    return traceRelease("keeping its memory for good: ", reason);
  }
  std::unique_lock lock(loadLock, std::adopt_lock);
  try {
    index.publish({program_});
  } catch (const std::bad_alloc&) {
    return;
  }
  finalized_ = unmapped_ = true;
  constexpr AddressRange kEverything = {1, UINTPTR_MAX};
  deleteKeysOf(*this);
  exitHandlers.clear();
  signals.forget(kEverything);
  globalScope = ObjectList();
  uniqueSymbols = UniqueSymbols();
  for (const auto& object : objects) {
    if (object->mapped && object->image.tls) object->image.tls->closeLater();
  }
  objects.resize(1);
  overrideThunks.clear();
  retainingCalls.clear();
  unmapLeftovers(*this);
  heap->release();
  lock.unlock();
  traceRelease("released its memory");
  if (const auto afterwards = std::exchange(afterRelease_, nullptr)) afterwards();
}

void NamespaceState::traceRelease(const char* what, const char* detail) const noexcept try {
  trace(id, what, detail);
} catch (const std::bad_alloc&) {
  return;
}

}  // namespace pyplex::loader::detail
