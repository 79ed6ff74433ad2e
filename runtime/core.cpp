#include "runtime/core.h"

#include <pyplex/errors.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/resource_limits.h"
#include "runtime/hold.h"
#include "runtime/instance.h"
#include "runtime/settings.h"
#include "runtime/start_thread.h"

namespace pyplex::detail {
namespace {

void warnIfTorchWouldNotFit(const Core& core, const base::RoomCheck& room, std::size_t count) {
  // What they import as they start is measured instead.
  const auto& imports = core.options().imports;
  if (std::find(imports.begin(), imports.end(), "torch") != imports.end()) return;
  const std::string remedies = room.remediesWithTorch();
  if (remedies.empty() || !core.python().hasPackage("torch")) return;
  core.log(
      {LogLevel::Warning, 0, "pyplex",
       std::to_string(count) + " interpreters will not fit if they all import torch. " + remedies});
}

}  // namespace

Core::Core(InterpreterOptions options)
    : options_(completeOptions(std::move(options))),
      python_(findPython(options_.python)),
      bridgePath_(findBridge(python_)),
      hostEnvironment_(copyHostEnvironment()),
      pool_(options_.sessionsPerInterpreter, options_.maxQueuedCalls) {
  options_.python = python_.executable;
  if (options_.sessionsPerInterpreter > 1 && !python_.isFreeThreaded()) {
    throw StartError("sessionsPerInterpreter above 1 needs a free-threaded Python, and " +
                     python_.executable + " has a GIL. Start more interpreters instead");
  }
}

std::shared_ptr<Instance> Core::createInstance(std::size_t index) {
  Slot& slot = pool_.createSlot(index);
  auto instance = std::make_shared<Instance>(shared_from_this(), slot);
  slot.instance = instance;
  slot.onDrained = [&slot] {
    if (const auto drained = slot.instance.lock()) drained->close();
  };
  const std::lock_guard lock(mutex_);
  return everyInstance_.emplace_back(std::move(instance));
}

void Core::startInstances(std::size_t first, std::size_t count) {
  Instances started;
  std::vector<Slot*> slots;
  std::size_t index = first;
  std::size_t threads = 0;
  requireOutsideDlopen();
  try {
    started.reserve(count);
    slots.reserve(count);
    base::requireAddressSpace(count);
    base::RoomCheck room(count, options_.computeThreads);
    warnIfTorchWouldNotFit(*this, room, count);
    std::vector<std::shared_future<void>> outcomes;
    for (; index < first + count; ++index) {
      std::vector<std::string> environment = environmentOf(index, options_, hostEnvironment_);
      Instance& instance = *started.emplace_back(createInstance(index));
      slots.push_back(&instance.slot());
      std::future<void> outcome =
          explainingThreadFailure([&] { return instance.start(std::move(environment)); });
      ++threads;
      outcomes.push_back(std::move(outcome));
      if (room.wantsSample()) {
        outcomes.back().get();
        room.measure();
      }
    }
    for (index = first; index < first + count; ++index) outcomes[index - first].get();
    index = first;
    warmUps_.repeatOn(started);
    putInRotation(started, slots);
  } catch (const std::exception& error) {
    for (Slot* slot : slots) pool_.retire(*slot);
    const Clock::time_point deadline = base::fromNow(options_.shutdownTimeout);
    for (const auto& instance : started) instance->awaitFinish(deadline);
    if (threads < started.size()) {
      // With no thread, it will never finish.
      const std::lock_guard lock(mutex_);
      std::erase(everyInstance_, started.back());
    }
    if (dynamic_cast<const InvalidArgument*>(&error) != nullptr) throw;
    const bool noMemory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
    throw StartError("cannot start interpreter " + std::to_string(index) + " of " +
                     python_.executable + ": " + (noMemory ? "out of memory" : error.what()));
  }
}

void Core::putInRotation(const Instances& started, const std::vector<Slot*>& slots) {
  Instances other = instances();
  for (const auto& instance : started) {
    other.resize(std::max(other.size(), instance->index() + 1));
    other[instance->index()] = instance;
  }
  const auto swap = [&] {
    const std::lock_guard lock(mutex_);
    inRotation_.swap(other);
  };
  swap();
  try {
    pool_.publish(slots);
  } catch (const std::bad_alloc&) {
    swap();
    throw;
  }
}

void Core::grow(std::size_t count) {
  home_.require();
  const std::lock_guard resizing(resizeMutex_);
  forgetFinishedInstances();
  const std::size_t size = instances().size();
  checkInterpreterCount(size + std::min(count, SIZE_MAX - size));
  startInstances(size, count);
}

void Core::replace(std::size_t index) {
  home_.require();
  const std::lock_guard resizing(resizeMutex_);
  forgetFinishedInstances();
  const Instances current = instances();
  if (index >= current.size()) {
    throw InvalidArgument("there is no interpreter " + std::to_string(index) + " among " +
                          std::to_string(current.size()));
  }
  startInstances(index, 1);
  pool_.retire(current[index]->slot());
}

void Core::forgetFinishedInstances() {
  for (const auto& instance : everyInstance()) {
    if (!instance->hasFinished()) continue;
    instance->awaitFinish(Clock::now());
    const std::lock_guard lock(mutex_);
    std::erase(everyInstance_, instance);
  }
}

void Core::shutDown() noexcept {
  // The threads that it would wait for are in the parent, and may have held any of its locks.
  if (home_.wasLeft()) return;
  pool_.close();
  Instances instances;
  {
    const std::lock_guard lock(mutex_);
    instances.swap(everyInstance_);
    inRotation_.clear();
  }
  for (const auto& instance : instances) instance->close();
  const Clock::time_point deadline = base::fromNow(options_.shutdownTimeout);
  for (const auto& instance : instances) instance->awaitFinish(deadline);

  // The host's functions must not be called, or kept alive, once its manager has gone.
  hostIsGone_.store(true);
  const Hold* held = Hold::find(*this);
  const bool calledFromPython = held != nullptr && held->isGuest();
  // Finalising does not wait for a daemon thread that is inside a host function.
  while (!calledFromPython && hostCalls_.load() != 0 && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  timer_.stop();
  // A callback may be inside a call that never returns. One that is merely running gets a moment.
  notifier_.finish(std::max(deadline, base::fromNow(std::chrono::milliseconds(100))));
  registry_.clear();
  warmUps_.clear();
  options_.environmentFor = nullptr;
  std::function<void(const LogRecord&)> logger;
  const std::lock_guard lock(mutex_);
  logger.swap(options_.logger);
}

std::optional<InterpreterSession> Core::acquire(std::optional<Clock::time_point> deadline) {
  home_.require();
  Hold* held = Hold::find(*this);
  Slot* slot = held != nullptr ? pool_.tryTake(held->instance().index())
                               : pool_.take(nullptr, Hold::preferredIndex(), deadline);
  if (slot != nullptr) return Hold::adopt(*this, *slot);
  if (held != nullptr) return held->share();
  return std::nullopt;
}

InterpreterSession Core::reuseOrAcquire() {
  if (Hold* held = Hold::find(*this)) return held->share();
  home_.require();
  return Hold::adopt(*this, *pool_.take(nullptr, Hold::preferredIndex(), std::nullopt));
}

Core::Instances Core::instances() const {
  const std::lock_guard lock(mutex_);
  return inRotation_;
}

Core::Instances Core::everyInstance() const {
  const std::lock_guard lock(mutex_);
  return everyInstance_;
}

void Core::notify(const std::function<void()>& task) noexcept {
  bool posted = false;
  try {
    posted = notifier_.queue()->post(task);
  } catch (const std::bad_alloc&) {
    posted = false;
  }
  if (!posted) task();
}

Core::HostCall::HostCall(Core& core) : core_(core) {
  // Both sides write before they read, so one of them sees the other.
  core.hostCalls_.fetch_add(1);
  if (!core.hostIsGone_.load()) return;
  core.hostCalls_.fetch_sub(1);
  throwShutdown();
}

bool Core::hasLogger() const {
  const std::lock_guard lock(mutex_);
  return static_cast<bool>(options_.logger);
}

void Core::log(const LogRecord& record) const noexcept {
  try {
    std::unique_lock lock(mutex_);
    const std::function<void(const LogRecord&)> logger = options_.logger;
    lock.unlock();
    if (logger) return logger(record);
  } catch (...) {
    std::fputs("pyplex: the host's logger threw an exception, on the next record\n", stderr);
  }
  std::fprintf(stderr, "%s: %s\n", record.logger.c_str(), record.message.c_str());
}

ManagerStats Core::stats() const {
  ManagerStats stats = pool_.stats();
  stats.deadlinesExceeded = missedDeadlines_.load(std::memory_order_relaxed);
  return stats;
}

}  // namespace pyplex::detail
