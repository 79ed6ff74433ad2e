#include "loader/teardown/teardown.h"

#include <unistd.h>

#include "loader/link/linker.h"

namespace pyplex::loader::detail {
namespace {

bool lockWithin(std::unique_lock<RecursiveLock>& lock, int milliseconds) {
  for (int waited = 0; !lock.try_lock(); ++waited) {
    if (waited == milliseconds) return false;
    usleep(1000);
  }
  return true;
}

}  // namespace

Teardown::Teardown(ProcessState& process)
    : process_(process), links_(process.links), mutex_(process.tableMutex) {
  process.overrides.add({"pthread_create"}, withContext<createThread>(*this));
  process.overrides.add({"pause"}, withContext<pauseThread>(*this));
  if (!process.heap) return;  // it will never be unmapped
  addMappingOverrides(process.overrides);
  addRetentionOverrides(process.overrides);
}

// In the order of exit(): this thread's variables, exit handlers, then each library's destructors.
void Teardown::finalize() {
  {
    const std::lock_guard lock(links_.loadLock);
    if (links_.state >= LinkMap::State::Finalized) return;
    links_.state = LinkMap::State::Finalized;
  }
  runThreadDestructors(&process_.gate);
  if (!process_.gate.close()) return;
  process_.exitHandlers.run(nullptr);
  runAllDestructors(links_);
}

void Teardown::release(std::function<void()> afterwards) noexcept {
  State expected = State::InUse;
  if (!state_.compare_exchange_strong(expected, State::Stopping)) return;
  afterRelease_ = std::move(afterwards);
  if (!process_.heap) pin("it has no private heap");
  if (process_.signals.hasRelay()) pin("its signal handlers are installed");
  process_.timers.stop();
  // A thread that has just been joined by its language's own means may need a moment to end.
  std::unique_lock lock(mutex_);
  for (int turn = 0; turn < 50 && !pinReason_.load() && !threads_.empty(); ++turn) {
    lock.unlock();
    if (!tryToStopThreadPools(nullptr)) usleep(1000);
    lock.lock();
  }
  state_.store(State::Deferred);
  const bool noThreadIsLeft = threads_.empty();
  lock.unlock();
  if (noThreadIsLeft) return unmapEverything();
  trace(links_.id, "keeping its memory until its threads have ended");
}

// The fork handlers of the libraries that the running threads began in, or none unless each of
// those libraries has some. A library that came in by dlopen, as an extension module does, does not
// count: its handlers may call back into its opener, which has finished.
std::vector<ExitHandlers::AtFork> Teardown::handlersOfThreadPools() {
  // Two threads that end together may both be here. One that hangs in a load must not hold us.
  std::unique_lock lock(links_.loadLock, std::defer_lock);
  if (!lockWithin(lock, 10)) return {};
  const std::vector<ExitHandlers::AtFork> all = process_.exitHandlers.forkHandlers();
  std::vector<ExitHandlers::AtFork> found;
  ObjectList seen;
  for (const void* routine : threadRoutines()) {
    LoadedObject* library = links_.index.findByAddress(routine);
    if (!library || library->neededBy.empty()) return {};
    if (contains(seen, library)) continue;
    seen.push_back(library);
    const std::size_t before = found.size();
    for (const ExitHandlers::AtFork& each : all) {
      if (library->image.extent.contains(each.prepare)) found.push_back(each);
    }
    if (found.size() == before) return {};
  }
  return found;
}

// A thread pool such as OpenBLAS's ends its threads before a fork, and starts them again when it
// next needs them. So we run its fork handlers, which unlike its destructor are safe in a process
// that goes on. A `caller` that belongs to such a pool must not, since the pool would join it.
bool Teardown::tryToStopThreadPools(const Thread* caller) noexcept try {
  const std::vector<ExitHandlers::AtFork> handlers = handlersOfThreadPools();
  if (handlers.empty()) return false;
  const LoadedObject* own =
      caller ? links_.index.findByAddress(reinterpret_cast<const void*>(caller->routine)) : nullptr;
  for (const ExitHandlers::AtFork& each : handlers) {
    if (own && own->image.extent.contains(each.prepare)) return false;
  }
  if (stoppingPools_.test_and_set()) return true;
  for (auto each = handlers.rbegin(); each != handlers.rend(); ++each) each->prepare();
  for (const ExitHandlers::AtFork& each : handlers) {
    if (each.parent) each.parent();
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

// Null if unmapping is safe. The gate is then closed, and `loadLock` is locked.
const char* Teardown::findReasonToStay(std::unique_lock<RecursiveLock>& loadLock) noexcept {
  if (const char* reason = pinReason_.load()) return reason;
  if (!process_.gate.close()) return "a thread-local destructor is still running";
  if (!lockWithin(loadLock, 1000)) return "a thread ended in the middle of a load";
  const char* reason = pinReason_.load();  // a destructor may have pinned it meanwhile
  for (const auto& object : links_.objects) {
    if (object->host && object.get() != &links_.program() && object->host->mayKeepPointers()) {
      reason = object->path.c_str();
    }
  }
  return reason;
}

void Teardown::unmapEverything() noexcept {
  process_.timers.stop();
  std::unique_lock lock(links_.loadLock, std::defer_lock);
  if (const char* reason = findReasonToStay(lock)) {
    return trace(links_.id, "keeping its memory for good: ", reason);
  }
  try {
    links_.index.publish({&links_.program()});
  } catch (const std::bad_alloc&) {
    return;
  }
  process_.clear();
  links_.clear();
  unmapLeftovers();
  process_.heap->release();
  lock.unlock();
  trace(links_.id, "released its memory");
  if (const auto afterwards = std::exchange(afterRelease_, nullptr)) afterwards();
}

}  // namespace pyplex::loader::detail
