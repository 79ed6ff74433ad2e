#include "loader/teardown/teardown.h"

#include <cxxabi.h>
#include <unistd.h>

#include <thread>

#include "loader/link/linker.h"

namespace pyplex::loader::detail {
namespace {

bool lockWithin(std::unique_lock<RecursiveLock>& lock, int milliseconds) {
  if (lock.mutex()->lockWithin(milliseconds)) lock = {*lock.mutex(), std::adopt_lock};
  return lock.owns_lock();
}

}  // namespace

Teardown::Teardown(ProcessState& process)
    : process_(process), links_(process.links), mutex_(process.tableMutex) {
  process.overrides.add({"pthread_create"}, withContext<createThread>(*this));
  process.overrides.add({"pause"}, withContext<pauseThread>(*this));
  process.overrides.add({"sem_wait"}, withContext<waitForSemaphore>(*this));
  process.overrides.add({"exit"}, withContext<exitProcess>(*this));
  if (!process.heap) return;  // it will never be unmapped
  addMappingOverrides(process.overrides);
  addRetentionOverrides(process.overrides);
  addSleepOverrides(process.overrides);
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

void Teardown::finalizeLater() noexcept {
  finalizeDueIn_ = getpid();
  const auto atExit = [](void* self) {
    auto& teardown = *static_cast<Teardown*>(self);
    teardown.pin("the process is exiting");
    teardown.finalizeIfDue();
  };
  // If memory has run out, only a release will run the destructors.
  abi::__cxa_atexit(atExit, this, nullptr);
}

void Teardown::finalizeIfDue() noexcept try {
  // The child of a fork would write the same output a second time.
  if (finalizeDueIn_ != getpid()) return;
  const std::lock_guard lock(finalizeLock_);
  // A thread may have ended in the middle of a load.
  if (links_.loadLock.lockWithin(1000)) {
    links_.loadLock.unlock();
    finalize();
  }
  finalizeDueIn_ = 0;
} catch (const std::bad_alloc&) {
  finalizeDueIn_ = 0;
}

// Where the process is the namespace's own, exit() ends both.
void Teardown::exitProcess(Teardown& self, int status) noexcept {
  if (!self.process_.signals.signalsAreVirtual()) self.finalize();
  std::exit(status);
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
  if (noThreadIsLeft) return finishRelease();
  trace(links_.id, "keeping its memory until its threads have ended");
  if (pinReason_.load()) return reportStay();
  try {
    std::thread(&Teardown::watchThreads, this).detach();
  } catch (const std::exception&) {
    reportStay();
  }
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

// A destructor may join the thread that has ended last, so it cannot run on that thread.
void Teardown::finishAfterLastThread() noexcept try {
  if (finalizeDueIn_ == 0 || pinReason_.load()) return unmapEverything();
  std::thread(&Teardown::finishRelease, this).detach();
} catch (const std::exception&) {
  trace(links_.id, "keeping its memory for good: no thread can run its destructors");
}

Teardown::Destructors Teardown::runDueDestructors() noexcept {
  {
    std::unique_lock loadLock(links_.loadLock, std::defer_lock);
    if (finalizeDueIn_ == 0 || !lockWithin(loadLock, 1000)) return Destructors::DidNotRun;
    if (const char* pointer = findOutsidePointer()) {
      pin(pointer);
      return Destructors::DidNotRun;
    }
  }
  state_.store(State::Stopping);  // a destructor may start or end threads, which must not unmap it
  finalizeIfDue();
  const std::lock_guard lock(mutex_);
  state_.store(State::Deferred);
  return threads_.empty() ? Destructors::RanAndNoThreadIsLeft : Destructors::RanAndThreadsAreLeft;
}

void Teardown::finishRelease() noexcept {
  if (runDueDestructors() != Destructors::RanAndThreadsAreLeft) unmapEverything();
}

void Teardown::reportStay() noexcept {
  if (onStaying_ && !hasReportedStay_.test_and_set()) onStaying_();
}

std::optional<std::string> Teardown::whyItStays() {
  if (isGone_) return std::nullopt;
  if (const char* reason = pinReason_.load()) {
    return concat("something outside may still point into it (", reason, ")");
  }
  const std::lock_guard lock(mutex_);
  if (state_.load() == State::InUse || threads_.empty()) return "";
  const auto awake = std::ranges::find_if_not(threads_, &Thread::isAsleep);
  const Thread& thread = awake != threads_.end() ? *awake : threads_.front();
  const auto* library = links_.index.findByAddress(reinterpret_cast<const void*>(thread.routine));
  return concat("a thread that began in ", library ? library->path : "it", " has not ended");
}

bool Teardown::mayPointInside(const LoadedObject& library) const noexcept {
  return library.host && &library != &links_.program() && library.host->mayKeepPointers();
}

// What may still point into the namespace, or null. Needs the load lock.
const char* Teardown::findOutsidePointer() const noexcept {
  for (const auto& object : links_.objects) {
    if (mayPointInside(*object)) return object->path.c_str();
  }
  return pinReason_.load();
}

// Null if unmapping is safe. The gate is then closed, and `loadLock` is locked.
const char* Teardown::findReasonToStay(std::unique_lock<RecursiveLock>& loadLock) noexcept {
  if (const char* reason = pinReason_.load()) return reason;
  if (!process_.gate.close()) return "a thread-local destructor is still running";
  if (!lockWithin(loadLock, 1000)) return "a thread ended in the middle of a load";
  return findOutsidePointer();  // a destructor may have pinned it meanwhile
}

void Teardown::unmapEverything() noexcept {
  process_.timers.stop();
  std::unique_lock lock(links_.loadLock, std::defer_lock);
  if (const char* reason = findReasonToStay(lock)) {
    pin(reason);
    trace(links_.id, "keeping its memory for good: ", reason);
    return reportStay();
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
  isGone_ = true;
  trace(links_.id, "released its memory");
  if (const auto afterwards = std::exchange(afterRelease_, nullptr)) afterwards();
}

}  // namespace pyplex::loader::detail
